# hardware: 8xA100-80G
extends: grpo-gsm8k-0.5b
description: GRPO on GSM8K with a 7B model, large batches and a KL penalty.
model:
  name: Qwen/Qwen2-7B-Instruct
algorithm:
  kl_coef: 0.001
rollout:
  group_size: 5
  max_response_tokens: 1024
train:
  epochs: 15
  prompts_per_step: 1024
  updates_per_step: 4
  lr: 1e-6
eval:
  every: 5
checkpoint:
  every: 20
