# A Transformer encoder on parity, which needs a state but no stack.
data:
  language: parity
  batching: by_length
model:
  backbone: transformer_encoder
  lr: 0.01
trainer:
  max_epochs: 8
