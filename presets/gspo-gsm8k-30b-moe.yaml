# hardware: 8xH200
extends: gspo-gsm8k-1.5b
description: GSPO on GSM8K with a mixture of experts of 30B parameters.
model:
  name: Qwen/Qwen3-30B-A3B
  chat_template_args:
    enable_thinking: false
rollout:
  max_response_tokens: 1024
