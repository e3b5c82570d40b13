# A tied Grid LSTM repeats 20 symbols out of 64.
task: algorithmic
algorithmic:
  problem: memorize
data:
  min_length: 20
  max_length: 20
  train_size: 50000
  val_size: 1000
  test_size: 1000
  batch_size: 15
  batching: random
model:
  backbone: grid_lstm
  layers: 43
  hidden_size: 100
  lr: 0.001
  patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 1
