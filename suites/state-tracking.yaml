# The four automata of Delétang et al. (ICLR 2023) that work on state tracking reports, and the
# word problems of Merrill et al. (ICML 2024).
version: 1
description: >-
  Each model learns the state of a finite automaton after every symbol of strings of up to 40
  symbols, and is tested on strings of up to 256.

metric: state_accuracy
rates: [0.003, 0.01, 0.03]
long: {times: 6.4, strings: 500}

data: {max_length: 40, val_size: 500, test_size: 1000, batch_size: 64, batching: random}
model:
  phases: [pda]
  decomposition: latent
  layers: 2
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer: {gradient_clip_val: 1}

languages:
  parity: {data.language: flare/parity}
  even-pairs: {data.language: flare/even-pairs}
  cycle-navigation: {data.language: flare/cycle-navigation}
  modular-arithmetic: {data.language: flare/modular-arithmetic-simple}
  S3: {data: {language: group, group: S3}}
  A5: {data: {language: group, group: A5}}

quick:
  description: >-
    Reduced from the field's 100,000 steps to 1,500 or 3,000, with 30,000 parameters and 3 seeds.
  seeds: 3
  data: {train_size: 50000}
  model: {parameters: 30000}
  trainer: {max_epochs: 12, limit_train_batches: 125}
  languages:
    cycle-navigation: {trainer.max_epochs: 24}
    modular-arithmetic: {trainer.max_epochs: 24}

full:
  description: Models have 200,000 parameters, and train for 100,000 steps.
  seeds: 5
  rates: [0.0003, 0.001, 0.003]
  data: {train_size: 1000000}
  model: {parameters: 200000}
  trainer: {max_epochs: 100, limit_train_batches: 1000}
