# The transducer, CTC and the prediction network on noisy frames.
task: transduce
transduce:
  source: frames
data:
  train_size: 6000
  val_size: 300
  test_size: 1000
  batch_size: 64
  batching: by_length
model:
  hidden_size: 32
  lr: 0.01
trainer:
  max_epochs: 6
  gradient_clip_val: 1
