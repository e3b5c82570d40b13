seeds: 2
rates: [0.01, 0.03, 0.1]
long: {times: 2, strings: 12}
data: {max_length: 12, train_size: 96, val_size: 24, test_size: 12, batch_size: 16}
model: {phases: [oracle], parameters: 1100}
trainer: {max_epochs: 3}
wandb: {mode: disabled}
languages:
  dyck: {data: {language: dyck, k: 2, m: 3}}
