# A small MDLSTM beside a CNN: which shape does each pixel belong to?
task: grid
grid:
  source: shapes
  goal: segment
data:
  train_size: 2000
  val_size: 200
  test_size: 500
  batch_size: 32
  batching: by_length
model:
  hidden_size: 12
  lr: 0.01
trainer:
  max_epochs: 6
  gradient_clip_val: 1
