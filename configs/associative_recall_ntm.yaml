# An NTM recalls the next of 2 to 6 items.
task: algorithmic
algorithmic:
  problem: associative_recall
data:
  min_length: 2
  max_length: 6
  train_size: 10000
  val_size: 1000
  test_size: 1000
  batch_size: 16
  batching: random
model:
  backbone: ntm
  hidden_size: 256
  arguments: {controller: feedforward, locations: 128, memory_size: 20, read_heads: 4, write_heads: 4}
  lr: 0.001
trainer:
  max_epochs: 100
  gradient_clip_val: 1
