# Attention and the Grid LSTM on SCAN's commands. Give other pairs as --data.path.
task: translate
data:
  batch_size: 64
  batching: random
model:
  hidden_size: 48
  lr: 0.01
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 6
  max_steps: 1500
  limit_val_batches: 8
  gradient_clip_val: 1
