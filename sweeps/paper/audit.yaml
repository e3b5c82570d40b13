name: audit
description: >-
  SCAN at alpha = 1. Each + row changes one more switch to its standard value.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - &step0 {wandb.name: published, protocol: published}
      - &step1 {<<: *step0, wandb.name: + latent heads trained, model.freeze_latent_heads: false}
      - &step2 {<<: *step1, wandb.name: + labels do not look ahead, data.lookahead: false}
      - &step3 {<<: *step2, wandb.name: + padding not scored, data.score_padding: false}
      - &step4 {<<: *step3, wandb.name: + disjoint splits, data.splits: disjoint}
      - &step5 {<<: *step4, wandb.name: + epoch picked on validation, model.select_on: val}
      - &step6 {<<: *step5, wandb.name: + no dropout in evaluation, model.eval_dropout: false}
      - &step7 {<<: *step6, wandb.name: + one oracle phase, model.phases: [oracle],
         model.continuous_phases: false}
      - &step8 {<<: *step7, wandb.name: + stopping on the loss, model.stopping: loss,
         model.patience: 10, model.pda_patience: null}
      - &step9 {<<: *step8, wandb.name: + no gradient clipping, trainer.gradient_clip_val: null,
         trainer.gradient_clip_algorithm: norm}
      - &step10 {<<: *step9, wandb.name: + heads twice their input, model.head_width: input}
      - &step11 {<<: *step10, wandb.name: + the text's sizes, model.sizes: standard}
      - &step12 {<<: *step11, wandb.name: + the text's Transformer, model.transformer: standard}
      - &step13 {<<: *step12, wandb.name: + loss weights of 1, model.loss_scale: standard}
      - {wandb.name: + our annotation = standard, model.phases: [oracle]}
      - {wandb.name: standard with frozen heads, model.phases: [oracle],
         model.freeze_latent_heads: true}
      - {<<: *step0, wandb.name: published LSTM with output x 4, model.output_scale: 4}
      - {<<: *step0, wandb.name: published LSTM with output x 16, model.output_scale: 16}
      - &decoder {<<: *step0, wandb.name: published decoder, model.backbone: transformer_decoder}
      - {<<: *decoder, wandb.name: published decoder through tanh, model.output_tanh: true}
  data.language: {value: scan}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
