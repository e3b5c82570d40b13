# The transducer, CTC and the prediction network at the size used on TIMIT, on noisy frames.
task: transduce
transduce:
  source: frames
  symbols: 39
  beam: 100
data:
  min_length: 10
  max_length: 60
  train_size: 3512
  val_size: 184
  test_size: 192
  batch_size: 16
  batching: by_length
model:
  hidden_size: 128
trainer:
  max_epochs: 100
  gradient_clip_val: 1
