# The first row of the paper's table 3, as its released code runs it.
# Add --model.decomposition latent for the second row.
protocol: published
data:
  language: scan
  batching: by_length
model:
  backbone: lstm
