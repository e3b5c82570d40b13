# A small MDLSTM beside a CNN, on scikit-learn's digits.
# For images of 28 × 28, add --grid.patch 4.
task: grid
data:
  batch_size: 32
  batching: by_length
model:
  hidden_size: 25
  lr: 0.005
trainer:
  max_epochs: 12
  gradient_clip_val: 1
