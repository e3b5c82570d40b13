name: parity
description: A linear RNN tracks parity, with negative eigenvalues and without.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
  data:
    value: {language: parity, train_size: 10000, val_size: 1000, test_size: 2000, batch_size: 128}
  model: {value: {backbone: linear_rnn, hidden_size: 32, phases: [pda], lr: 0.01}}
  trainer.max_epochs: {value: 15}
  model.arguments.negative_eigenvalues: {values: [true, false]}
