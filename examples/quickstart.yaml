# Trains a Llama of 0.8 million parameters from scratch on Octet's own manual and API, a byte a
# token. It needs no download, and uses the GPU if there is one.
name: quickstart
output_dir: ../runs/quickstart
model:
  path: tiny-llama
  from_scratch: true
  tokenizer: bytes
data:
  train:
    - ../README.md
    - ../docs/*.md
    - ../proto/octet/v1/*.proto
  eval_fraction: 0.05
  seq_len: 128
training:
  steps: 200
  batch_samples: 8
optimizer:
  learning_rate: 3e-3
  warmup_steps: 20
  beta2: 0.95
eval:
  every_steps: 50
