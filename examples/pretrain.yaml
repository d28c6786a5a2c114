# Pretrains GPT-2 (124M) from scratch on 10 billion tokens of FineWeb-Edu, on every GPU here. The
# first run downloads and tokenises the data. To train on your own files, override `data.train`.
name: gpt2-124m
output_dir: ../runs/gpt2-124m
model:
  path: gpt2-124m
  from_scratch: true
  tokenizer: openai-community/gpt2
data:
  train: [hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT]
  eval_fraction: 0.001
  seq_len: 1024
training:
  epochs: 1
  batch_tokens: 524288
optimizer:
  learning_rate: 6e-4
  warmup_ratio: 0.035
  beta2: 0.95
  weight_decay: 0.1
checkpoint:
  every_steps: 1000
eval:
  every_steps: 250
