extends: quickstart
description: Arithmetic, with an advantage that prefers the shorter of the right answers.
data:
  train: builtin:arithmetic
  eval: builtin:arithmetic
reward:
  functions: math
algorithm:
  advantage: advantage.py:shorter_is_better
  args: {penalty: 0.5}
rollout:
  max_response_tokens: 24
eval:
  max_prompts: 32
