# hardware: 1xH100-80G
extends: grpo-gsm8k-0.5b
description: GSPO, which clips whole responses, on GSM8K with a 1.5B model.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
algorithm:
  loss: gspo
  aggregation: sequence_mean
  clip_low: 3e-4
  clip_high: 4e-4
train:
  epochs: 2
  prompts_per_step: 128
  updates_per_step: 4
  lr: 1e-6
