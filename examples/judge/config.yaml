extends: quickstart
description: Teach a cheerful tone, which only a judge can score.
data:
  train: prompts.csv
  eval: null
reward:
  functions: judge.py:cheerful
  args: {judge: HuggingFaceTB/SmolLM2-360M-Instruct}
  timeout_seconds: 600  # the first call downloads the judge
  processes: 1  # each would load a copy of it
rollout:
  group_size: 4
  max_response_tokens: 16
train:
  steps: 10
