# Tomita's third language: no run of an odd number of 1s is directly followed by a run of an
# odd number of 0s.
start: free
final: [free, odd_ones, even_zeros]
transitions:
  - {from: free, read: 0, to: free}
  - {from: free, read: 1, to: odd_ones}
  - {from: odd_ones, read: 0, to: odd_zeros}
  - {from: odd_ones, read: 1, to: free}
  - {from: odd_zeros, read: 0, to: even_zeros}
  - {from: even_zeros, read: 0, to: odd_zeros}
  - {from: even_zeros, read: 1, to: odd_ones}
