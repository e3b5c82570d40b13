# A tied Grid LSTM models characters. The slides' text is the Hutter challenge's enwik8.
# Give the file as --data.path.
task: algorithmic
algorithmic:
  problem: text
data:
  max_length: 100
  batch_size: 100
  batching: by_length
model:
  backbone: grid_lstm
  layers: 6
  hidden_size: 1000
  lr: 0.001
  patience: null
trainer:
  max_epochs: 20
  gradient_clip_val: 1
