# The RNNGs and an LSTM on samples from a toy English grammar.
task: parse
data:
  file: languages/english.pcfg
  max_length: 20
  train_size: 4000
  val_size: 300
  test_size: 300
  batch_size: 64
  batching: random
model:
  hidden_size: 32
  lr: 0.01
trainer:
  max_epochs: 4
  gradient_clip_val: 5
