# hardware: 1xA100-40G
description: "No training: four answers of a 7B model to each GSM8K test problem, for generate and eval."
model:
  name: Qwen/Qwen2.5-7B-Instruct
data:
  eval: hf://datasets/openai/gsm8k/main/test-00000-of-00001.parquet
  prompt_template: "{prompt}\n\nWork it out step by step, and put the final answer in \\boxed{}."
reward:
  functions: math
eval:
  samples: 4
  temperature: 0.7
  max_response_tokens: 1024
