# Butoi et al., "Training Neural Networks as Recognizers of Formal Languages" (ICLR 2025).
version: 1
description: >-
  FLaRe's 18 languages. Each model learns to recognise strings of up to 40 symbols, half of which
  are rejected.

metric: classification_accuracy
rates: [0.001, 0.003, 0.01]

data: {batch_size: 64, batching: random}
model:
  phases: [recognize]
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: cosine
  warmup: 0.05
  patience: null
trainer: {gradient_clip_val: 5}

languages:
  even-pairs: {data.language: flare/even-pairs}
  repeat-01: {data.language: flare/repeat-01}
  parity: {data.language: flare/parity}
  cycle-navigation: {data.language: flare/cycle-navigation}
  modular-arithmetic-simple: {data.language: flare/modular-arithmetic-simple}
  dyck-2-3: {data.language: flare/dyck-2-3}
  first: {data.language: flare/first}
  majority: {data.language: flare/majority}
  stack-manipulation: {data.language: flare/stack-manipulation}
  marked-reversal: {data.language: flare/marked-reversal}
  unmarked-reversal: {data.language: flare/unmarked-reversal}
  marked-copy: {data.language: flare/marked-copy}
  missing-duplicate-string: {data.language: flare/missing-duplicate-string}
  odds-first: {data.language: flare/odds-first}
  binary-addition: {data.language: flare/binary-addition}
  binary-multiplication: {data.language: flare/binary-multiplication}
  compute-sqrt: {data.language: flare/compute-sqrt}
  bucket-sort: {data.language: flare/bucket-sort}

quick:
  description: >-
    Reduced from FLaRe's setting: 2 layers in place of 5, 16,000 parameters in place of 64,000,
    3 seeds in place of 10 trials, about 1,250 steps, and 500 long strings of up to 200 symbols in
    place of 5,010 of up to 500.
  seeds: 3
  long: {times: 5, strings: 250}
  data: {test_size: 500}
  model: {layers: 2, parameters: 16000}
  trainer: {max_epochs: 16, limit_train_batches: 80}
  languages:
    # It has 21 strings, so an epoch is one step.
    repeat-01: {trainer.max_epochs: 300, trainer.limit_train_batches: null}

full:
  description: >-
    FLaRe's sizes: 5 layers, 64,000 parameters, 10,000 training strings, and 5,010 long strings of
    up to 500 symbols.
  seeds: 10
  long: {times: 12.5, strings: 2505}
  model: {layers: 5, parameters: 64000}
  trainer: {max_epochs: 200}
  languages:
    repeat-01: {trainer.max_epochs: 2000}
