# Parsing as translation, on the trees of configs/parse_pcfg_quick.yaml.
task: parse
parse:
  systems: [seq2seq]
data:
  file: languages/english.pcfg
  max_length: 20
  train_size: 4000
  val_size: 300
  test_size: 300
  batch_size: 32
  batching: by_length
model:
  hidden_size: 48
  lr: 0.01
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  max_epochs: 12
  gradient_clip_val: 1
