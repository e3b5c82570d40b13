# A Transformer on blocks of wcwʳ over 3 symbols with |w| ≤ 5, with a recipe chosen on validation.
data:
  language: wcwr
  k: 3
  m: 5
  val_size: 2000
  test_size: 10000
  batch_size: 64
  batching: random
model:
  backbone: transformer
  layers: 3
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
  max_epochs: 40
  limit_train_batches: 200
  gradient_clip_val: 1
