# An LSTM says what a program of 3 operations on 4-digit numbers prints.
task: algorithmic
algorithmic:
  problem: programs
  nesting: 3
  curriculum: mixed
  curriculum_epochs: 50
data:
  min_length: 4
  max_length: 4
  train_size: 100000
  val_size: 1000
  test_size: 1000
  batch_size: 100
  batching: random
model:
  backbone: lstm
  layers: 2
  hidden_size: 400
  lr: 0.001
  patience: null
trainer:
  max_epochs: 200
  gradient_clip_val: 5
