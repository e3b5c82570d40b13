# The RNNGs and an LSTM at the size used on the Penn Treebank, on samples from a toy grammar.
# Give a treebank as --data.path.
task: parse
parse:
  min_count: 2
  dropout: 0.3
data:
  file: languages/english.pcfg
  train_size: 40000
  val_size: 1700
  test_size: 2400
  batch_size: 64
  batching: by_length
model:
  hidden_size: 256
  layers: 2
  patience: 3
trainer:
  max_epochs: 30
  gradient_clip_val: 5
