# Tomita's second language: 10, repeated.
start: whole
final: [whole]
transitions:
  - {from: whole, read: 1, to: half}
  - {from: half, read: 0, to: whole}
