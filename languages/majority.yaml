# More 1s than 0s. The stack holds the lead of either symbol, which data.m bounds.
start: behind
final: [ahead]
transitions:
  - {from: behind, read: 0, to: behind, push: 0}
  - {from: behind, read: 1, pop: 0, to: behind}
  - {from: behind, read: 1, pop: Z, to: ahead, push: 1 Z}
  - {from: ahead, read: 1, to: ahead, push: 1}
  - {from: ahead, read: 0, pop: 1 1, to: ahead, push: 1}
  - {from: ahead, read: 0, pop: 1 Z, to: behind, push: Z}
