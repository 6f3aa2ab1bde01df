# hardware: 2xA100-80G
description: Teach a 3B model to reach a target number by arithmetic. No data to fetch.
model:
  name: Qwen/Qwen2.5-3B-Instruct
data:
  train: builtin:countdown
  eval: builtin:countdown
  system_prompt: Think inside <think></think> first, then answer inside <answer></answer>.
  max_prompt_tokens: 256
reward:
  functions: [countdown, format]
  weights: [1, 0.1]
rollout:
  max_response_tokens: 1024
train:
  steps: 300
eval:
  every: 25
checkpoint:
  keep_best: true
