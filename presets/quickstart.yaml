# hardware: cpu
description: Teach a 135M model to repeat the last word. Minutes on a CPU, with no data to fetch.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:last_word
  eval: builtin:last_word
  max_prompt_tokens: 64
reward:
  functions: exact
rollout:
  group_size: 8
  max_response_tokens: 8
train:
  steps: 20
  prompts_per_step: 4
  lr: 3e-5
  schedule: linear  # with four prompts a step, a late update at the full rate can undo several points
checkpoint:
  keep_best: true
