name: memorize
description: Tied and untied Grid LSTMs and a stacked LSTM; and the tied one under each curriculum.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/memorize_grid_lstm_quick.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
  settings:
    values:
      - {model.backbone: grid_lstm}
      - {model.arguments.tied: false}
      - {model.backbone: lstm}
      - {model.lr: 0.003}
      - {model.lr: 0.003, model.arguments.tied: false}
      - {model.lr: 0.003, model.backbone: lstm}
      - {algorithmic.curriculum: naive, algorithmic.curriculum_epochs: 4}
      - {algorithmic.curriculum: mixed, algorithmic.curriculum_epochs: 4}
