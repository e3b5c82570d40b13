seeds: 2
steps: 10
layers: [1]
rates: [0.01, 0.03, 0.1]
long: {times: 2, strings: 20}
data: {max_length: 12, train_size: 80, val_size: 20, test_size: 20, batch_size: 16}
model: {phases: [oracle], parameters: 600}
trainer: {limit_train_batches: 5, accelerator: cpu}
wandb: {mode: disabled}
languages: {dyck: {data: {k: 2, m: 3}}}
