name: loss_weights
description: >-
  Dyck-(5,m) on five seeds, as in the paper's figure 20.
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
  data:
    values:
      - {language: dyck, k: 5, m: 2}
      - {language: dyck, k: 5, m: 5}
      - {language: dyck, k: 5, m: 10}
      - {language: dyck, k: 5, m: 20}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  model.decomposition: {values: [forced, latent]}
  model.loss_weighting: {values: [fixed, uncertainty]}
  seed: {values: [0, 1, 2, 3, 4]}
