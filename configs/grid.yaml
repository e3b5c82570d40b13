# An MDLSTM with 25 cells in each of 4 directions, beside a CNN, on scikit-learn's digits.
# Give MNIST's folder as --data.path.
task: grid
data:
  batch_size: 32
  batching: by_length
model:
  hidden_size: 25
  lr: 0.003
trainer:
  max_epochs: 100
  gradient_clip_val: 1
