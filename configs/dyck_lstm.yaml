# Does an LSTM learn the stack of Dyck-(3,5)? `make run` runs this.
data:
  language: dyck
  k: 3
  m: 5
model:
  backbone: lstm
  lr: 0.01
trainer:
  max_epochs: 20
