# A small tied Grid LSTM repeats 6 symbols out of 16.
task: algorithmic
algorithmic:
  problem: memorize
  symbols: 16
data:
  min_length: 6
  max_length: 6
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
  max_epochs: 7
  gradient_clip_val: 1
