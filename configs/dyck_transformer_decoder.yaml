# A Transformer decoder on Dyck-(3,5).
data:
  language: dyck
  k: 3
  m: 5
  batching: by_length
model:
  backbone: transformer_decoder
  lr: 0.01
trainer:
  max_epochs: 8
