# Tomita's sixth language: the numbers of 0s and of 1s differ by a multiple of 3.
start: r0
final: [r0]
transitions:
  - {from: r0, read: 0, to: r1}
  - {from: r0, read: 1, to: r2}
  - {from: r1, read: 0, to: r2}
  - {from: r1, read: 1, to: r0}
  - {from: r2, read: 0, to: r0}
  - {from: r2, read: 1, to: r1}
