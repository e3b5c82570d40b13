# A Transformer encoder on blocks of wcwʳ over 3 symbols with |w| ≤ 5.
data:
  language: wcwr
  k: 3
  m: 5
  batching: by_length
model:
  backbone: transformer_encoder
  lr: 0.01
trainer:
  max_epochs: 8
