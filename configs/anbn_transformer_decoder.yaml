# A Transformer decoder on blocks of aⁿbⁿ with n ≤ 5.
data:
  language: anbn
  m: 5
  batching: by_length
model:
  backbone: transformer_decoder
  lr: 0.01
trainer:
  max_epochs: 8
