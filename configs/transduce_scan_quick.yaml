# SCAN's commands to actions. Most are too long for CTC.
task: transduce
transduce:
  source: scan
  joint: tanh
data:
  batch_size: 64
  batching: random
model:
  hidden_size: 64
  lr: 0.005
trainer:
  max_epochs: 6
  gradient_clip_val: 1
  limit_val_batches: 8
