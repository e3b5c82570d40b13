# An LSTM on parity, with a recipe chosen on validation.
data:
  language: parity
  val_size: 2000
  test_size: 10000
  batch_size: 64
  batching: by_length
model:
  backbone: lstm
  phases: [oracle]
  optimizer: adamw
  lr: 0.04
  weight_decay: 0.01
  decay_biases: true
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 12
  limit_train_batches: 100
  gradient_clip_val: 1
