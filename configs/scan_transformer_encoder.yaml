# A Transformer encoder on shift-reduce parsing of SCAN's commands.
data:
  language: scan
  batching: by_length
model:
  backbone: transformer_encoder
  lr: 0.01
trainer:
  max_epochs: 30
