name: swaps-on-a-file
description: An LSTM that learns only the next symbol of nested tags, for `pdabench probe`.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  seed: {values: [3, 4, 5]}
  settings:
    value:
      data: {file: languages/tags.yaml, m: 4, train_size: 20000, val_size: 1000, test_size: 2000, batch_size: 64}
      model: {phases: [lm], hidden_size: 48, lr: 0.01, optimizer: adamw, weight_decay: 0.01, decay_biases: true, schedule: cosine, warmup: 0.05}
      trainer: {max_epochs: 8, gradient_clip_val: 1}
