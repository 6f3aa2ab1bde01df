description: Teach a 135M model to repeat the last word. Minutes on a CPU, with no data to fetch.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: ['builtin:last_word']
  eval: ['builtin:last_word']
  max_prompt_tokens: 64
reward:
  functions: [exact]
algorithm:
  advantage: rloo
rollout:
  group_size: 8
  max_response_tokens: 8
train:
  steps: 15
  epochs: null
  prompts_per_step: 4
  lr: 2.0e-05
cluster:
  device: cpu
