# A small NTM recalls the next of 2 or 3 items.
task: algorithmic
algorithmic:
  problem: associative_recall
data:
  min_length: 2
  max_length: 3
  train_size: 6400
  val_size: 300
  test_size: 500
  batch_size: 32
  batching: random
model:
  backbone: ntm
  hidden_size: 64
  arguments: {controller: lstm, locations: 16, memory_size: 12}
  lr: 0.005
trainer:
  max_epochs: 6
  gradient_clip_val: 1
