# Tomita's seventh language: 0* 1* 0* 1*.
start: first
final: [first, second, third, fourth]
transitions:
  - {from: first, read: 0, to: first}
  - {from: first, read: 1, to: second}
  - {from: second, read: 0, to: third}
  - {from: second, read: 1, to: second}
  - {from: third, read: 0, to: third}
  - {from: third, read: 1, to: fourth}
  - {from: fourth, read: 1, to: fourth}
