name: deltanet
description: One layer of DeltaNet on Z2 with and without negative eigenvalues, and on S3 with one and two reflections.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/group_deltanet.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [3, 4, 5]}
  model.lr: {values: [0.01, 0.03]}
  settings:
    values:
      - {data.group: Z2}
      - {data.group: Z2, model.arguments.negative_eigenvalues: false}
      - {data.group: S3}
      - {data.group: S3, model.arguments.reflections: 2}
