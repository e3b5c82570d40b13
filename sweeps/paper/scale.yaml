name: scale
description: >-
  The paper's grid as we reconstruct it, for its figures 13, 14, 19 and 21 to 23.
project: pdabench
method: grid
command: ["${env}", pdabench, fit, --data.batching, by_length, --config, "${args_json}"]
parameters:
  settings:
    values:
      - {protocol: standard, model.phases: [recognize, oracle], model.lr: 0.001}
      - {protocol: standard, model.phases: [recognize, oracle], model.lr: 0.003}
      - {protocol: standard, model.phases: [recognize, oracle], model.lr: 0.01}
      - {protocol: published}
  data:
    values:
      - {language: anbn, m: 2}
      - {language: anbn, m: 5}
      - {language: anbn, m: 10}
      - {language: anbn, m: 20}
      - {language: dyck, k: 3, m: 2}
      - {language: dyck, k: 3, m: 5}
      - {language: dyck, k: 3, m: 10}
      - {language: dyck, k: 3, m: 20}
      - {language: dyck, k: 5, m: 2}
      - {language: dyck, k: 5, m: 5}
      - {language: dyck, k: 5, m: 10}
      - {language: dyck, k: 5, m: 20}
      - {language: dyck, k: 10, m: 2}
      - {language: dyck, k: 10, m: 5}
      - {language: dyck, k: 10, m: 10}
      - {language: dyck, k: 10, m: 20}
      - {language: wcwr, k: 3, m: 2, n: 2}
      - {language: wcwr, k: 3, m: 5, n: 5}
      - {language: wcwr, k: 3, m: 10, n: 10}
      - {language: wcwr, k: 3, m: 20, n: 20}
      - {language: wcwr, k: 5, m: 2, n: 2}
      - {language: wcwr, k: 5, m: 5, n: 5}
      - {language: wcwr, k: 5, m: 10, n: 10}
      - {language: wcwr, k: 5, m: 20, n: 20}
      - {language: wcwr, k: 10, m: 2, n: 2}
      - {language: wcwr, k: 10, m: 5, n: 5}
      - {language: wcwr, k: 10, m: 10, n: 10}
      - {language: wcwr, k: 10, m: 20, n: 20}
  model:
    values:
      - {layers: 1, alpha: 1}
      - {layers: 4, alpha: 1}
      - {layers: 1, alpha: 4}
      - {layers: 4, alpha: 4}
  model.backbone: {values: [lstm, transformer_decoder, transformer_encoder]}
  model.decomposition: {values: [forced, latent]}
  seed: {values: [0, 1, 2]}
