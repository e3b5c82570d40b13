# Tomita's first language: only 1s.
alphabet: [0, 1]
start: ones
final: [ones]
transitions:
  - {from: ones, read: 1, to: ones}
