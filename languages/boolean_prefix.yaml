# Well-formed Boolean expressions in prefix notation, such as: and T not or F T.
# The stack holds the operators that still wait for their second operand.
start: operand
final: [done]
transitions:
  - {from: operand, read: and, to: operand, push: and}
  - {from: operand, read: or, to: operand, push: or}
  - {from: operand, read: not, to: operand}
  - {from: operand, read: [T, F], pop: and, to: operand}
  - {from: operand, read: [T, F], pop: or, to: operand}
  - {from: operand, read: [T, F], pop: Z, to: done, push: Z}
