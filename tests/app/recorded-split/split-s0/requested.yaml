description: Teach a 135M model to repeat the last word. Minutes on a CPU, with no data to fetch.
seed: 0
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: ['builtin:last_word']
  eval: ['builtin:last_word']
  max_prompt_tokens: 64
reward:
  functions: [exact]
rollout:
  group_size: 8
  max_response_tokens: 8
  max_staleness: 2
  workers: 1
train:
  steps: 20
  epochs: null
  prompts_per_step: 4
  lr: 3.0e-05
  schedule: linear
cluster:
  workers: 2
