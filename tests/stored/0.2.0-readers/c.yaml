start: q
final: [q]
transitions:
  - {from: q, read: ["/*"], to: q, push: [C]}
  - {from: q, read: ["*/"], pop: [C], to: q}
  - {from: q, read: [x], to: q}
