model:
  name: /tmp/stored/model
data:
  train: [/tmp/stored/train.csv]
  eval: [/tmp/stored/eval.csv]
  max_prompt_tokens: 32
reward:
  functions: ['/tmp/stored/reward.py:varied']
rollout:
  group_size: 4
  max_response_tokens: 8
train:
  steps: 3
  epochs: null
  prompts_per_step: 2
  lr: 0.01
eval:
  every: 2
checkpoint:
  every: 2
cluster:
  device: cpu
