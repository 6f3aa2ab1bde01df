# hardware: 8xH100-80G
extends: grpo-gsm8k-0.5b
description: DAPO's dynamic sampling, higher clip and soft length penalty, on a 7B model.
model:
  name: Qwen/Qwen2.5-7B-Instruct
reward:
  functions: [math, length]
  args: {free_tokens: 1536}
algorithm:
  clip_high: 0.28
  dual_clip: 10
  dynamic_sampling: true
rollout:
  group_size: 16
  max_response_tokens: 2048
train:
  epochs: 5
  prompts_per_step: 512
  updates_per_step: 16
  lr: 1e-6
  warmup_steps: 10
  weight_decay: 0.1
eval:
  every: 5
