# An LSTM on Dyck-(3,5).
data:
  language: dyck
  k: 3
  m: 5
  batching: by_length
model:
  backbone: lstm
  lr: 0.01
trainer:
  max_epochs: 15
