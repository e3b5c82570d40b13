# Tomita's fifth language: an even number of 0s and an even number of 1s.
start: even_even
final: [even_even]
transitions:
  - {from: even_even, read: 0, to: odd_even}
  - {from: even_even, read: 1, to: even_odd}
  - {from: odd_even, read: 0, to: even_even}
  - {from: odd_even, read: 1, to: odd_odd}
  - {from: odd_odd, read: 0, to: even_odd}
  - {from: odd_odd, read: 1, to: odd_even}
  - {from: even_odd, read: 0, to: odd_odd}
  - {from: even_odd, read: 1, to: even_even}
