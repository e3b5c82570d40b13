# An LSTM on shift-reduce parsing of SCAN's commands.
data:
  language: scan
  batching: by_length
model:
  backbone: lstm
  lr: 0.01
trainer:
  max_epochs: 30
