name: golden-qwen3_5_moe
model:
  path: .
data:
  train:
  - train.jsonl
  seq_len: 48
  shuffle: false
training:
  steps: 10
  batch_samples: 4
optimizer:
  learning_rate: 0.003
  beta1: 0.9
  beta2: 0.95
  epsilon: 1.0e-08
  weight_decay: 0.1
  max_grad_norm: 1.0
  schedule: cosine
  warmup_steps: 1
precision:
  compute: fp32
resources:
  device: cpu
objective:
  balance_weight: 0.1
