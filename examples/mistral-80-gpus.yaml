# Fine-tunes Mistral-7B in FP8 on ten nodes of eight H100s. The workers need HF_TOKEN.
#
#   octet plan examples/mistral-80-gpus.yaml --gpu h100-80gb --gpus-per-node 8
#   octet submit examples/mistral-80-gpus.yaml
name: mistral-chat
output_dir: /shared/runs/mistral-chat
model:
  path: mistralai/Mistral-7B-Instruct-v0.3
data:
  train: [/shared/data/chats/*.jsonl]
  eval_fraction: 0.01
  seq_len: 4096
training:
  epochs: 3
  # 16,384 tokens for each GPU, which gives the transfers time to hide behind computation.
  batch_tokens: 1310720
optimizer:
  learning_rate: 2e-5
  warmup_ratio: 0.03
precision:
  compute: fp8
sharding:
  # Weights are gathered within a node, and only gradients cross the network.
  strategy: hybrid_shard
resources:
  ranks: 80
  # Goes on without two of the nodes.
  min_ranks: 64
checkpoint:
  every_steps: 100
eval:
  every_steps: 100
