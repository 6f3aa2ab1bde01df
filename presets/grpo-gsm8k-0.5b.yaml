# hardware: 1xRTX4090
description: GRPO on GSM8K's word problems, with a 0.5B model on one 24 GB card.
model:
  name: Qwen/Qwen2.5-0.5B-Instruct
data:
  train: hf://datasets/openai/gsm8k/main/train-00000-of-00001.parquet
  eval: hf://datasets/openai/gsm8k/main/test-00000-of-00001.parquet
  prompt_template: "{prompt}\n\nWork it out step by step, and put the final answer in \\boxed{}."
reward:
  functions: math
train:
  prompts_per_step: 32
  lr: 2e-6
eval:
  every: 25
checkpoint:
  keep_best: true
