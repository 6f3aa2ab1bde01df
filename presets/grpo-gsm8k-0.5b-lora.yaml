# hardware: 1xRTX2080Ti
extends: grpo-gsm8k-0.5b
description: GRPO on GSM8K with LoRA, for one 11 GB card from before Ampere.
model:
  lora_rank: 16
train:
  prompts_per_step: 16
  lr: 2e-5
