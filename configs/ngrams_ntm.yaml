# An NTM predicts 200 bits from a new table of 6-grams.
task: algorithmic
algorithmic:
  problem: ngrams
data:
  min_length: 200
  max_length: 200
  train_size: 10000
  val_size: 1000
  test_size: 1000
  batch_size: 16
  batching: random
model:
  backbone: ntm
  hidden_size: 100
  arguments: {controller: feedforward, locations: 128, memory_size: 20}
  lr: 0.001
trainer:
  max_epochs: 100
  gradient_clip_val: 1
