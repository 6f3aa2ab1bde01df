extends: config.yaml
description: Teach a cheerful tone, judged by a model behind an OpenAI-compatible endpoint.
reward:
  functions: judge
  timeout_seconds: 120
  args:
    url: http://127.0.0.1:8000/v1
    model: Qwen/Qwen2.5-7B-Instruct
    range: [0, 10]
    prompt: |
      Question: {prompt}
      Reply: {response}
      How cheerful is the reply? End with a score from 0 to 10.
