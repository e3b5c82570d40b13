# distilgpt2 on Dyck, as it is. With `--model.phases oracle`, heads train on the frozen model.
data:
  language: dyck
  k: 3
  m: 5
  train_size: 2000
  val_size: 200
  test_size: 1000
  batch_size: 32
  batching: by_length
model:
  pretrained: distilbert/distilgpt2
  revision: 2290a62682d06624634c1f46a6ad5be0f47f38aa
  phases: []
trainer:
  max_epochs: 5
