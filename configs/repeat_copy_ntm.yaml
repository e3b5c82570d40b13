# An NTM copies 1 to 10 vectors, 1 to 10 times.
task: algorithmic
algorithmic:
  problem: repeat_copy
data:
  min_length: 1
  max_length: 10
  train_size: 10000
  val_size: 1000
  test_size: 1000
  batch_size: 16
  batching: random
model:
  backbone: ntm
  hidden_size: 100
  arguments: {controller: lstm, locations: 128, memory_size: 20}
  lr: 0.001
trainer:
  max_epochs: 100
  gradient_clip_val: 1
