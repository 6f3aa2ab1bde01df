# hardware: 2xA100-80G
extends: grpo-gsm8k-0.5b
description: PPO on GSM8K with a 1.5B model and a critic of the same size.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
algorithm:
  advantage: gae
critic:
  warmup_steps: 5
rollout:
  group_size: 1
train:
  epochs: 5
  prompts_per_step: 256
  updates_per_step: 4
  lr: 1e-6
