# A suite for `pdabench compare`. Copy it to make your own; docs/compare.md has the keys.
version: 1
description: >-
  The five languages of Shi et al. Each model learns the next symbol, the state and the stack,
  under forced decomposition.

metric: stack_exact
seeds: 3
rates: [0.003, 0.01, 0.03]
long: {times: 5, strings: 500}

data:
  batch_size: 64
  # Batches of like length are quicker, but they hold Transformers back.
  batching: random
model:
  phases: [oracle]
  layers: 2
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer:
  gradient_clip_val: 1

languages:
  dyck:
    data: {language: dyck, k: 3, m: 5, <<: &sizes {val_size: 1000, test_size: 2000}}
  anbn:
    data: {language: anbn, m: 5, <<: *sizes}
  wcwr:
    data: {language: wcwr, k: 3, m: 5, <<: *sizes}
  parity:
    metric: state_accuracy
    data: {language: parity, <<: *sizes}
  scan:
    # The commands of 10 symbols, whose second clause ends in twice or thrice, are the long ones.
    data: {language: scan, max_length: 9}
    long: {strings: null}

quick:
  description: Models have 30,000 parameters, and train for 1,000 to 4,000 steps of 64 strings.
  model: {parameters: 30000}
  trainer: {limit_train_batches: 125}
  languages:
    dyck: {trainer.max_epochs: 24}
    anbn: {trainer.max_epochs: 12}
    wcwr: {trainer.max_epochs: 32}
    parity: {trainer.max_epochs: 12}
    scan: {trainer.max_epochs: 12}

full:
  description: Models have 100,000 parameters, and train for 60 epochs.
  seeds: 5
  rates: [0.001, 0.003, 0.01]
  model: {parameters: 100000}
  trainer: {max_epochs: 60}
