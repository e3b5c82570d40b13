# The size of Kalchbrenner et al.'s translation model. Give a corpus as --data.path.
task: translate
translate:
  min_count: 2
  dropout: 0.5
  beam: 20
data:
  batch_size: 64
  batching: by_length
model:
  hidden_size: 450
  patience: 3
trainer:
  max_epochs: 30
  gradient_clip_val: 5
