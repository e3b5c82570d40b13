# DuSell and Chiang, "Stack Attention" (ICLR 2024).
version: 2
description: >-
  Five context-free languages, each drawn from a PCFG. Each model learns the next symbol, and is
  scored by its cross-entropy above the true distribution's, in nats a symbol.

metric: excess_cross_entropy
rates: [0.003, 0.01, 0.03]
long: {times: 1.25}

model:
  phases: [lm]
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: wsd
  patience: null
trainer: {gradient_clip_val: 5}

languages:
  marked-reversal: {data.language: cfl/marked-reversal}
  unmarked-reversal: {data.language: cfl/unmarked-reversal}
  padded-reversal: {data.language: cfl/padded-reversal}
  dyck: {data.language: cfl/dyck}
  hardest-cfl: {data.language: cfl/hardest-cfl}

quick:
  description: >-
    Reduced from their setting: 20 to 40 symbols in place of 40 to 80, 1 or 2 layers in place of
    5, and batches of 32 strings.
  steps: 6000
  data: {min_length: 20, max_length: 40, val_size: 500, test_size: 500, batch_size: 32}
  model: {parameters: 30000}
  trainer: {limit_train_batches: 250}

full:
  description: >-
    Their sizes: 10,000 strings of 40 to 80 symbols, long strings of up to 100, and 5 layers with
    about the parameters of their Transformer of width 32.
  seeds: 10
  rates: [0.001, 0.003, 0.01]
  data: {batch_size: 10}
  model: {layers: 5, parameters: 43000}
  steps: 200000
  trainer: {limit_train_batches: 1000}
