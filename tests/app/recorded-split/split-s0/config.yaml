description: Teach a 135M model to repeat the last word. Minutes on a CPU, with no data to fetch.
seed: 0
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  adapter: null
  dtype: float32
  chat_template: null
  chat_template_args: {}
  trust_remote_code: false
  lora_rank: 0
  lora_alpha: null
  lora_targets: [all-linear]
data:
  train: ['builtin:last_word']
  eval: ['builtin:last_word']
  weights: []
  shuffle: true
  prompt_column: auto
  answer_column: auto
  system_prompt: null
  prompt_template: '{prompt}'
  max_prompt_tokens: 64
  overlong: drop
reward:
  functions: [exact]
  weights: []
  args: {}
  timeout_seconds: 30.0
  concurrency: 64
  processes: auto
  completions: auto
environment:
  tools: []
  factory: null
  args: {}
  max_turns: 8
  max_tool_tokens: 512
  timeout_seconds: 30.0
  tool_format: auto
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
  teacher: null
  teacher_coef: 1.0
  entropy_coef: 0.0
  router_loss_coef: 0.0
  rollout_correction: token
  mask_truncated: false
  dynamic_sampling: false
  gamma: 1.0
  gae_lambda: 1.0
critic:
  lr: 1.0e-05
  warmup_steps: 0
  value_clip: 0.5
rollout:
  backend: transformers
  group_size: 8
  max_response_tokens: 8
  temperature: 1.0
  top_p: 1.0
  top_k: 0
  stop: []
  max_staleness: 2
  workers: 1
  tensor_parallel: 1
  memory_fraction: 0.06
  max_gap: 0.01
  vllm_args: {}
train:
  steps: 20
  epochs: null
  prompts_per_step: 4
  updates_per_step: 1
  passes: 1
  lr: 3.0e-05
  schedule: linear
  min_lr_ratio: 0.0
  warmup_steps: 0
  warmup_ratio: 0.0
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0.0
  max_grad_norm: 1.0
  micro_batch_tokens: 2048
  gradient_checkpointing: false
  offload: none
  shard_size: 1
eval:
  every: 0
  before_training: true
  max_prompts: null
  samples: 1
  temperature: 0.0
  top_p: null
  top_k: null
  max_response_tokens: null
checkpoint:
  every: 50
  keep: 2
  dir: null
cluster:
  address: local
  device: cpu
  workers: 2
log:
  trackers: []
  project: rltui
