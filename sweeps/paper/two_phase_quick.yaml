name: two_phase_quick
description: >-
  Quick scale, reduced to k = 3 and m = 5; 10,000 strings of up to 30 symbols; at most 300 steps of
  128 strings a phase, or 100 in each of the published protocol's five; learning rate 0.003 and
  0.01.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [recognize, oracle, recognize], data.train_size: 10000,
         data.test_size: 4000, trainer.max_steps: 300}
      - {protocol: published, data.test_size: 10000, trainer.max_steps: 100}
  data.val_size: {value: 1000}
  data.max_length: {value: 30}
  data.batch_size: {value: 128}
  model.lr: {values: [0.003, 0.01]}
  data:
    values:
      - {language: anbn, m: 5}
      - {language: parity}
      - {language: dyck, k: 3, m: 5}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  seed: {values: [0, 1, 2]}
