model: {name: model}
data: {train: train.csv, eval: eval.csv, max_prompt_tokens: 32}
reward: {functions: "reward.py:varied"}
rollout: {group_size: 4, max_response_tokens: 8}
train: {steps: 3, prompts_per_step: 2, lr: 1e-2}
eval: {every: 2}
checkpoint: {every: 2}
cluster: {device: cpu}
