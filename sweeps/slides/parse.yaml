name: parse
description: The RNNGs and an LSTM language model on SCAN's trees.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/parse_quick.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
