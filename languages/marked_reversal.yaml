# w # reverse(w), for any w over 0 and 1, the empty one included. |w| is at most data.m.
start: push
final: [done]
transitions:
  - {from: push, read: 0, to: push, push: 0}
  - {from: push, read: 1, to: push, push: 1}
  - {from: push, read: "#", to: pop}
  - {from: pop, read: 0, pop: 0, to: pop}
  - {from: pop, read: 1, pop: 1, to: pop}
  - {from: pop, pop: Z, to: done, push: Z}
