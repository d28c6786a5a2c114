# Fine-tunes all 3.8 billion parameters of Phi-3-mini on one GPU of 12 GB. Only the limit is named:
# `octet plan` shows what `auto` recomputes, offloads or stores in fewer bits to stay under it.
name: phi3-12gb
output_dir: ../runs/phi3-12gb
model:
  path: microsoft/Phi-3-mini-128k-instruct
data:
  train: [chats.jsonl]
  seq_len: 512
training:
  epochs: 3
  batch_samples: 256
  neftune_alpha: 5
optimizer:
  learning_rate: 1e-6
  warmup_ratio: 0.1
memory:
  limit: 12GiB
resources:
  ranks: 1
checkpoint:
  every_steps: 100
