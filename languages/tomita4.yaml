# Tomita's fourth language: never three 0s in a row.
start: none
final: [none, one, two]
transitions:
  - {from: none, read: 0, to: one}
  - {from: none, read: 1, to: none}
  - {from: one, read: 0, to: two}
  - {from: one, read: 1, to: none}
  - {from: two, read: 1, to: none}
