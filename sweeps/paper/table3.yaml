name: table3
description: >-
  The twelve rows of the paper's table 3, at its size.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [oracle], model.lr: 0.001}
      - {protocol: standard, model.phases: [oracle], model.lr: 0.003}
      - {protocol: standard, model.phases: [oracle], model.lr: 0.01}
      - {protocol: published}
  data.language: {value: scan}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  model.alpha: {values: [1, 4]}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
