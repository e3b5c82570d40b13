name: tsne
description: >-
  The LSTM on Dyck-(3,5), as in the paper's figure 12.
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
      - {language: dyck, k: 3, m: 5}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
