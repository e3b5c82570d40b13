# A small NTM predicts 30 bits from a new table of 3-grams.
task: algorithmic
algorithmic:
  problem: ngrams
  bits: 3
data:
  min_length: 30
  max_length: 30
  train_size: 3200
  val_size: 300
  test_size: 500
  batch_size: 32
  batching: random
model:
  backbone: ntm
  hidden_size: 48
  arguments: {controller: lstm, locations: 16, memory_size: 8}
  lr: 0.005
trainer:
  max_epochs: 6
  gradient_clip_val: 1
