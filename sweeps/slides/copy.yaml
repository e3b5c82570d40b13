name: copy
description: An NTM and an LSTM copy 1 to 10 vectors.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/copy_ntm_quick.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
  model:
    values:
      - {backbone: ntm}
      - backbone: lstm
        hidden_size: 128
        lr: 0.01
        arguments: {controller: null, locations: null, memory_size: null}
