# An odd number of 1s.
start: even
final: [odd]
transitions:
  - {from: even, read: 0, to: even}
  - {from: even, read: 1, to: odd}
  - {from: odd, read: 0, to: odd}
  - {from: odd, read: 1, to: even}
