# The RNNGs and an LSTM on SCAN's trees.
task: parse
parse:
  samples: 20
data:
  batch_size: 64
  batching: random
model:
  hidden_size: 32
  lr: 0.01
trainer:
  max_epochs: 2
  limit_train_batches: 100
  limit_val_batches: 8
  gradient_clip_val: 5
