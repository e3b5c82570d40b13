# A small LSTM says what a program of 1 operation on 2-digit numbers prints.
task: algorithmic
algorithmic:
  problem: programs
  curriculum: mixed
  curriculum_epochs: 4
data:
  min_length: 2
  max_length: 2
  train_size: 12800
  val_size: 500
  test_size: 1000
  batch_size: 64
  batching: random
model:
  backbone: lstm
  layers: 1
  hidden_size: 96
  lr: 0.01
  patience: null
trainer:
  max_epochs: 12
  gradient_clip_val: 1
