# hardware: 8xH100-80G
extends: grpo-gsm8k-0.5b
description: GRPO with a 7B model, where four GPUs generate ahead while the rest train.
model:
  name: Qwen/Qwen2.5-7B-Instruct
rollout:
  max_response_tokens: 4096
  workers: 4
  max_staleness: 2
train:
  epochs: 5
  prompts_per_step: 256
  lr: 1e-6
eval:
  every: 10
checkpoint:
  every: 20
