# Butoi et al., "Training Neural Networks as Recognizers of Formal Languages" (ICLR 2025).
version: 2
description: >-
  FLaRe's 18 languages. Each model learns to recognise strings of up to 40 symbols, half of which
  are rejected, and to predict the next symbol of the others.

metric: classification_accuracy
rates: [0.003, 0.01, 0.03]

data: {batch_size: 64}
model:
  phases: [joint]
  outputs: [symbol, recognize]
  optimizer: adamw
  weight_decay: 0.01
  beta2: 0.98
  schedule: wsd
  long_patience: 4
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
    Reduced from FLaRe's setting: 1 or 2 layers in place of 5, 30,000 parameters in place of 64,000,
    and 1,000 long strings in place of 5,010.
  steps: 3000
  long: {times: 12.5, strings: 500}
  data: {test_size: 500}
  model: {parameters: 30000}

full:
  description: >-
    FLaRe's sizes: 5 layers, 64,000 parameters, 10,000 training strings, and 5,010 long strings of
    up to 500 symbols.
  seeds: 10
  steps: 30000
  rates: [0.001, 0.003, 0.01]
  long: {times: 12.5, strings: 2505}
  model: {layers: 5, parameters: 64000}
