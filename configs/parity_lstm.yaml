# An LSTM on parity, which needs a state but no stack.
data:
  language: parity
  batching: by_length
model:
  backbone: lstm
  lr: 0.01
trainer:
  max_epochs: 15
