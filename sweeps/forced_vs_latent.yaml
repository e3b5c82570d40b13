name: forced_vs_latent
description: Forced against latent decomposition on Dyck, over backbones, depths and seeds.
project: pdabench
method: grid
metric: {name: val/stack_exact, goal: maximize}
command: ["${env}", pdabench, fit, --config, configs/dyck_lstm.yaml, --config, "${args_json}"]
parameters:
  model.phases: {value: [oracle]}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  data.m: {values: [2, 5, 10]}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
