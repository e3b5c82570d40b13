name: scale_quick
description: >-
  Quick scale, reduced to the LSTM and the decoder on Dyck-(2,3), with no recognition under the
  standard protocol and one seed; 10,000 strings of up to 30 symbols; at most 300 steps of 128
  strings a phase, or 100 in each of the published protocol's five; learning rate 0.003 and 0.01.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [oracle], data.train_size: 10000,
         data.test_size: 4000, trainer.max_steps: 300}
      - {protocol: published, data.test_size: 10000, trainer.max_steps: 100}
  data.val_size: {value: 1000}
  data.max_length: {value: 30}
  data.batch_size: {value: 128}
  model.lr: {values: [0.003, 0.01]}
  data:
    values:
      - {language: dyck, k: 2, m: 3}
  model:
    values:
      - {layers: 1, alpha: 1}
      - {layers: 4, alpha: 1}
      - {layers: 1, alpha: 4}
      - {layers: 4, alpha: 4}
  model.backbone: {values: [lstm, transformer_decoder]}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0]}
