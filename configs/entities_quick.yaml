# The Stack LSTM and the BiLSTM-CRF. Give tagged sentences as --data.path.
task: entities
entities:
  dropout: 0.3
  word_dropout: 5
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
  max_steps: 1500
  gradient_clip_val: 1
