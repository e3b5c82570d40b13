name: table3_quick
description: >-
  Quick scale, reduced to one seed, and at most 10 epochs a phase at a learning rate of 0.01.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [oracle]}
      - {protocol: published}
  data.language: {value: scan}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  model.alpha: {values: [1, 4]}
  model.decomposition: {values: [forced, latent]}
  model.lr: {value: 0.01}
  trainer.max_epochs: {value: 10}
  seed: {values: [0]}
