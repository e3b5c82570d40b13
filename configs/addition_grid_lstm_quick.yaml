# A small tied Grid LSTM adds two numbers of 2 digits.
task: algorithmic
algorithmic:
  problem: addition
data:
  min_length: 2
  max_length: 2
  train_size: 12800
  val_size: 500
  test_size: 1000
  batch_size: 64
  batching: random
model:
  backbone: grid_lstm
  layers: 3
  hidden_size: 48
  lr: 0.01
  patience: null
trainer:
  max_epochs: 16
  gradient_clip_val: 1
