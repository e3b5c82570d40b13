name: backbones
description: Every backbone on Dyck-(3,5), at an equal number of parameters.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
  data:
    value: {train_size: 10000, val_size: 1000, test_size: 2000, batch_size: 128}
  model: {value: {parameters: 15000, phases: [oracle], lr: 0.01}}
  trainer: {value: {max_epochs: 10, gradient_clip_val: 1}}
  model.backbone:
    values: [lstm, transformer_decoder, transformer_encoder, rnn, gru, grid_lstm, ntm, stack_rnn, linear_rnn]
