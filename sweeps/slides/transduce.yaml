name: transduce
description: The transducer, CTC and the prediction network on noisy frames.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --config, configs/transduce_quick.yaml, --config, "${args_json}"]
parameters:
  seed: {values: [0, 1, 2]}
