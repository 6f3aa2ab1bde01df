# hardware: cpu
description: Teach a 135M model to call a tool and pass on its result. Minutes on a CPU, with no data to fetch.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:lookup
  eval: builtin:lookup
  max_prompt_tokens: 224
environment:
  tools: rltui_engine.data.tasks:lookup
  max_turns: 2
  max_tool_tokens: 24
reward:
  functions: exact
rollout:
  group_size: 8
  max_response_tokens: 56
  temperature: 0.7
train:
  steps: 10
  prompts_per_step: 4
  lr: 3e-5
  schedule: linear
eval:
  max_prompts: 50
checkpoint:
  keep_best: true
