# A Transformer on blocks of aⁿbⁿ with n ≤ 5, with a recipe chosen on validation.
data:
  language: anbn
  m: 5
  val_size: 2000
  test_size: 10000
  batch_size: 64
  batching: by_length
model:
  backbone: transformer
  layers: 2
  parameters: 30000
  phases: [oracle]
  optimizer: adamw
  lr: 0.01
  weight_decay: 0.01
  decay_biases: true
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 10
  limit_train_batches: 200
  gradient_clip_val: 1
