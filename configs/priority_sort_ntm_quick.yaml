# A small NTM gives the 4 highest of 5 vectors, in order.
task: algorithmic
algorithmic:
  problem: priority_sort
data:
  min_length: 5
  max_length: 5
  train_size: 6400
  val_size: 300
  test_size: 500
  batch_size: 32
  batching: random
model:
  backbone: ntm
  hidden_size: 64
  arguments: {controller: lstm, locations: 16, memory_size: 8, read_heads: 2, write_heads: 2}
  lr: 0.005
trainer:
  max_epochs: 8
  gradient_clip_val: 1
