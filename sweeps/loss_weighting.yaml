name: loss_weighting
description: Fixed weights (equation 5) against uncertainty weights (equation 6) on Dyck.
project: pdabench
method: grid
metric: {name: val/stack_exact, goal: maximize}
command: ["${env}", pdabench, fit, --config, configs/dyck_lstm.yaml, --config, "${args_json}"]
parameters:
  model.phases: {value: [oracle]}
  model.loss_weighting: {values: [fixed, uncertainty]}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2, 3, 4]}
