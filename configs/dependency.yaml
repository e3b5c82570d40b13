# The size of Dyer et al.'s parser. Give a treebank as --data.path.
task: dependency
dependency:
  dropout: 0.3
  word_dropout: 1
data:
  batch_size: 32
  batching: by_length
model:
  hidden_size: 100
  layers: 2
  lr: 0.003
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
  stopping: accuracy_or_loss
trainer:
  max_epochs: 20
  gradient_clip_val: 1
