# The size of Weston et al.'s Memory Network. Give one bAbI task as --data.path.
task: qa
data:
  batch_size: 32
  batching: random
model:
  hidden_size: 100
  lr: 0.003
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 5
