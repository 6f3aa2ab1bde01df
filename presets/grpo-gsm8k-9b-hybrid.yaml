# hardware: 8xH100-80G
extends: grpo-gsm8k-0.5b
description: GRPO on GSM8K with a 9B hybrid of attention and Gated DeltaNet.
model:
  name: Qwen/Qwen3.5-9B
  chat_template_args:
    enable_thinking: false
rollout:
  max_response_tokens: 1024
train:
  prompts_per_step: 128
  lr: 1e-6
