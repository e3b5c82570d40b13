task: parse
protocol: standard
seed: 0
run_dir: resumed/parse/unfinished
data:
  file: null
  path: cases/files/tagged.mrg
  min_length: null
  max_length: null
  train_size: 50000
  val_size: 5000
  test_size: 50000
  batch_size: 16
  batching: by_length
model:
  hidden_size: 4
  parameters: null
  layers: 1
  lr: 0.02
  patience: 10
  select_on: val
parse:
  systems:
  - discriminative
  - lstm
  tags: auto
  max_open: 6
  samples: 100
  flattening: 0.8
  clusters: null
  min_count: 1
  dropout: 0.0
trainer:
  max_epochs: 2
  min_epochs: 0
  max_steps: -1
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: norm
  precision: 32-true
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  compile: false
  deterministic: null
  detect_anomaly: false
  profiler: null
  benchmark: null
  num_sanity_val_steps: 0
  enable_progress_bar: false
  enable_model_summary: false
  log_every_n_steps: 50
wandb:
  mode: auto
  project: null
  entity: null
  group: null
  name: null
  tags: []
