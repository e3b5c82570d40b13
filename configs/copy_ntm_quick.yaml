# A small NTM copies 1 to 10 vectors of 8 bits.
task: algorithmic
algorithmic:
  problem: copy
data:
  min_length: 1
  max_length: 10
  train_size: 3200
  val_size: 300
  test_size: 500
  batch_size: 16
  batching: random
model:
  backbone: ntm
  hidden_size: 64
  arguments: {controller: feedforward, locations: 128, memory_size: 10}
  lr: 0.003
trainer:
  max_epochs: 12
  gradient_clip_val: 1
