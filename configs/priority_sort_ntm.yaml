# An NTM gives the 16 highest of 20 vectors, in order.
task: algorithmic
algorithmic:
  problem: priority_sort
data:
  min_length: 20
  max_length: 20
  train_size: 10000
  val_size: 1000
  test_size: 1000
  batch_size: 16
  batching: random
model:
  backbone: ntm
  hidden_size: 512
  arguments: {controller: feedforward, locations: 128, memory_size: 20, read_heads: 8, write_heads: 8}
  lr: 0.0003
trainer:
  max_epochs: 100
  gradient_clip_val: 1
