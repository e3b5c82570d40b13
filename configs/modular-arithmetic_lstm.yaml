# An LSTM learns the task `modular-arithmetic` of Delétang et al. from the final answer alone.
# benchmarks/jax_harness.py times this against their harness.
data:
  language: chomsky/modular-arithmetic
  max_length: 40
  stream: true
  curriculum_steps: 975
  batch_size: 64
  train_size: 8000
  val_size: 1000
  test_size: 1000
model:
  hidden_size: 80
  embedding_size: 16
  head: linear
  lr: 0.003
  schedule: wsd
  stop_at: 0.995
trainer:
  max_steps: 10000
  gradient_clip_val: 1
