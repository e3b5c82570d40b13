name: tsne_quick
description: >-
  Quick scale, reduced to the LSTM on Dyck-(3,5); 10,000 strings of up to 30 symbols; at most 600
  steps of 128 strings a phase, or 150 in each of the published protocol's five; learning rate 0.003
  and 0.01.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [oracle], data.train_size: 10000,
         data.test_size: 4000, trainer.max_steps: 600}
      - {protocol: published, data.test_size: 10000, trainer.max_steps: 150}
  data.val_size: {value: 1000}
  data.max_length: {value: 30}
  data.batch_size: {value: 128}
  model.lr: {values: [0.003, 0.01]}
  data:
    values:
      - {language: dyck, k: 3, m: 5}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
