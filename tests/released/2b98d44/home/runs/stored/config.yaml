description: ''
seed: 0
model:
  name: /tmp/stored/model
  revision: null
  dtype: float32
  chat_template: null
  chat_template_args: {}
  trust_remote_code: false
  lora_rank: 0
  lora_alpha: null
  lora_targets: [all-linear]
data:
  train: [/tmp/stored/train.csv]
  eval: [/tmp/stored/eval.csv]
  weights: []
  prompt_column: auto
  answer_column: auto
  system_prompt: null
  prompt_template: '{prompt}'
  max_prompt_tokens: 32
  overlong: drop
reward:
  functions: ['/tmp/stored/reward.py:varied']
  weights: []
  args: {}
  timeout_seconds: 30.0
algorithm:
  advantage: grpo
  loss: clip
  aggregation: token_mean
  clip_low: 0.2
  clip_high: 0.2
  dual_clip: 3.0
  kl_coef: 0.0
  kl_estimator: k3
  kl_in: loss
  entropy_coef: 0.0
  rollout_correction: token
  mask_truncated: false
  gamma: 1.0
  gae_lambda: 1.0
critic:
  lr: 1.0e-05
  warmup_steps: 0
  value_clip: 0.5
rollout:
  backend: transformers
  group_size: 4
  max_response_tokens: 8
  temperature: 1.0
  top_p: 1.0
  top_k: 0
  stop: []
  tensor_parallel: 1
  memory_fraction: 0.01
  vllm_args: {}
train:
  steps: 3
  epochs: null
  prompts_per_step: 2
  updates_per_step: 1
  passes: 1
  lr: 0.01
  schedule: constant
  warmup_steps: 0
  weight_decay: 0.0
  max_grad_norm: 1.0
  micro_batch_tokens: 320
  gradient_checkpointing: false
  offload: none
  shard_size: 1
eval:
  every: 2
  before_training: true
  max_prompts: null
  samples: 1
  temperature: 0.0
  top_p: null
  top_k: null
  max_response_tokens: null
checkpoint:
  every: 2
  keep: 2
  dir: null
cluster:
  address: local
  device: cpu
  workers: 1
log:
  trackers: []
  project: rltui
