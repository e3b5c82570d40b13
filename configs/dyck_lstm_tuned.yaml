# An LSTM on Dyck-(3,5), with a recipe chosen on validation.
data:
  language: dyck
  k: 3
  m: 5
  train_size: 25000
  val_size: 1000
  test_size: 10000
  batch_size: 64
  batching: by_length
model:
  backbone: lstm
  phases: [oracle]
  loss_weighting: uncertainty
  optimizer: adamw
  lr: 0.06
  weight_decay: 0.05
  decay_biases: true
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 6
  limit_train_batches: 100
  gradient_clip_val: 1
