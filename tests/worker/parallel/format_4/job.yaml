# step-4 and metrics.jsonl are from one run of this job on four ranks.
model: {path: ../../job/quantized/nf4}
adapter: {rank: 2, alpha: 3, targets: [q_proj, o_proj], also_train: [lm_head]}
data: {train: [../../job/quantized/train.jsonl]}
training: {steps: 8, batch_samples: 4}
optimizer: {learning_rate: 0.03}
precision: {compute: fp32}
sharding: {tensor: 2}
checkpoint: {every_steps: 4}
resources: {device: cpu}
