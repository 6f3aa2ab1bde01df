description: Guess a number in as few turns as possible.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: games.csv
  max_prompt_tokens: 96
environment:
  factory: game.py:Guessing
  max_turns: 4
rollout:
  group_size: 8
  max_response_tokens: 96
train:
  steps: 10
  prompts_per_step: 4
  lr: 2e-5
