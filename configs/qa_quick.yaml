# The Memory Network and an LSTM reader. Give one bAbI task as --data.path, such as 'babi/qa1_*'.
task: qa
data:
  batch_size: 32
  batching: random
model:
  hidden_size: 32
  lr: 0.01
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 60
  max_steps: 2000
  gradient_clip_val: 5
