name: mnist
description: An MDLSTM and a CNN on the images of mnist5k.npz in the current folder.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/grid_quick.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
  data.path: {value: mnist5k.npz}
  grid.patch: {value: 4}
