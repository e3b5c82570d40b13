# A Transformer encoder on shift-reduce parsing of SCAN's commands.
data:
  language: scan
model:
  backbone: transformer_encoder
  lr: 0.01
trainer:
  max_epochs: 30
