name: random_search
description: A random search for the Transformer decoder on Dyck, judged on validation.
project: pdabench
method: random
run_cap: 24
metric: {name: val/stack_exact, goal: maximize}
command:
  ["${env}", pdabench, fit, --config, configs/dyck_transformer_decoder.yaml, --config, "${args_json}"]
parameters:
  model.phases: {value: [oracle]}
  model.lr: {distribution: log_uniform_values, min: 0.0005, max: 0.03}
  model.layers: {distribution: int_uniform, min: 1, max: 3}
  model.alpha: {values: [1, 2]}
  data.batch_size: {distribution: q_log_uniform_values, min: 64, max: 512, q: 32}
