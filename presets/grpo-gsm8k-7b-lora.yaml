# hardware: 1xH100-80G
extends: grpo-gsm8k-0.5b
description: GRPO on GSM8K with LoRA on a 7B model, on one 80 GB card.
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 32
rollout:
  max_response_tokens: 1024
train:
  lr: 1e-5
