# The four automata of Delétang et al. (ICLR 2023) that work on state tracking reports, and the
# word problems of Merrill et al. (ICML 2024).
version: 2
description: >-
  Each model learns the state of a finite automaton after every symbol of strings of up to 40
  symbols, through a linear head, and is tested at positions 41 to 256.
metric: state_accuracy
target: 0.995
layers: [1, 2]
rates: [0.003, 0.01, 0.03]
# The field scores the last position of each length, and so weighs all positions alike.
long: {times: 6.4, strings: 500, longest_only: true}
data: {max_length: 40, val_size: 1000, test_size: 1000, batch_size: 64}
model:
  phases: [pda]
  decomposition: latent
  head: linear
  embedding_size: 16
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: wsd
  long_patience: 4
  patience: null
trainer: {gradient_clip_val: 1}

backbones:
  deltanet_positive: {model: {backbone: deltanet, arguments: {negative_eigenvalues: false}}}

languages:
  parity: {data.language: flare/parity}
  even-pairs: {data.language: flare/even-pairs}
  cycle-navigation: {data.language: flare/cycle-navigation}
  modular-arithmetic: {data.language: arithmetic}
  S3: {data: {language: group, group: S3}}
  A5: {data: {language: group, group: A5, generators: 2}}

quick:
  description: Reduced from the field's 100,000 steps, with 30,000 parameters.
  steps: 3000
  data: {train_size: 50000}
  model: {parameters: 30000}

full:
  description: Models have 200,000 parameters.
  steps: 100000
  rates: [0.0003, 0.001, 0.003]
  data: {train_size: 1000000}
  model: {parameters: 200000}
  trainer: {limit_train_batches: 1000}
