# The Stack LSTM parser, on words alone. Give a treebank as --data.path.
task: dependency
dependency:
  dropout: 0.1
  word_dropout: 0.5
data:
  batch_size: 32
  batching: by_length
model:
  hidden_size: 64
  lr: 0.005
  optimizer: adamw
  weight_decay: 0.01
  decay_biases: true
  schedule: cosine
  warmup: 0.05
  patience: null
  stopping: accuracy_or_loss
trainer:
  max_epochs: 30
  max_steps: 2400
  limit_val_batches: 20
  gradient_clip_val: 1
