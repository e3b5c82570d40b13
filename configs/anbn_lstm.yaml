# An LSTM on blocks of aⁿbⁿ with n ≤ 5.
data:
  language: anbn
  m: 5
  batching: by_length
model:
  backbone: lstm
  lr: 0.01
trainer:
  max_epochs: 15
