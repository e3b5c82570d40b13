# The size of Lample et al.'s taggers. Give tagged sentences as --data.path, and --entities.vectors.
task: entities
entities:
  dropout: 0.5
  word_dropout: 1
data:
  batch_size: 32
  batching: by_length
model:
  hidden_size: 100
  lr: 0.003
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
  stopping: accuracy_or_loss
trainer:
  max_epochs: 50
  gradient_clip_val: 5
