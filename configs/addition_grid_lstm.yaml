# A tied Grid LSTM adds two numbers of 15 digits.
task: algorithmic
algorithmic:
  problem: addition
data:
  min_length: 15
  max_length: 15
  train_size: 50000
  val_size: 1000
  test_size: 1000
  batch_size: 15
  batching: random
model:
  backbone: grid_lstm
  layers: 18
  hidden_size: 400
  lr: 0.001
  patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 1
