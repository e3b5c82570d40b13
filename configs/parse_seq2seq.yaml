# The size of Vinyals et al.'s parser, on samples from a toy grammar. Give a treebank as --data.path.
task: parse
parse:
  systems: [seq2seq]
  min_count: 2
  dropout: 0.3
  beam: 10
data:
  file: languages/english.pcfg
  train_size: 40000
  val_size: 1700
  test_size: 2400
  batch_size: 64
  batching: by_length
model:
  hidden_size: 256
  layers: 3
  patience: 3
trainer:
  max_epochs: 30
  gradient_clip_val: 5
