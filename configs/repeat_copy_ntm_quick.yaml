# A small NTM copies 1 to 3 vectors, 1 to 3 times.
task: algorithmic
algorithmic:
  problem: repeat_copy
  max_repeats: 3
data:
  min_length: 1
  max_length: 3
  train_size: 6400
  val_size: 300
  test_size: 500
  batch_size: 32
  batching: random
model:
  backbone: ntm
  hidden_size: 64
  arguments: {controller: lstm, locations: 16, memory_size: 8}
  lr: 0.005
trainer:
  max_epochs: 8
  gradient_clip_val: 1
