"""Every setting, declared once. The editor, the reference page and the JSON Schema come from here."""

import dataclasses
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, repeat
from typing import Any, Generic, Literal, Never, cast

from typing_extensions import TypeVar

from rltui_engine.config.code_name import CodeName
from rltui_engine.config.reward_entry import RewardEntry, named
from rltui_engine.config.secrets import masked
from rltui_engine.config.setting import AUTO, Auto, Setting, setting, settings_of

Purpose = Literal["train", "generate"]
WorkerRole = Literal["trainer", "sampler"]
# What a setting may be beside its own values: "auto" in a `Config`, and nothing in a `ResolvedConfig`.
OrAuto = TypeVar("OrAuto", covariant=True, default=Auto)

DTYPE_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32"}


@dataclass
class ModelConfig(Generic[OrAuto]):
    """The model to train."""

    name: str | None = setting(None, "A Hugging Face hub id or a model folder.", path="model", common=True)
    revision: str | None = setting(None, "The branch, tag or commit of a hub model.")
    adapter: str | None = setting(
        None,
        "A PEFT LoRA adapter to start from, merged into the model: a folder, or ID[@REVISION].",
        path="model",
    )
    dtype: Literal["bfloat16", "float16", "float32"] | OrAuto = setting(
        AUTO,
        "Precision of forward passes and of the sampler. Trained weights are always kept in float32.",
        spellings=DTYPE_SPELLINGS,
    )
    chat_template: str | None = setting(
        None, "A Jinja chat template, or a file that holds one, in place of the model's.", path="template"
    )
    chat_template_args: dict[str, Any] = setting(
        {}, "Variables for the chat template, such as enable_thinking."
    )
    trust_remote_code: bool = setting(False, "Allow the model's repository to run its own Python code.")
    lora_rank: int = setting(0, "Rank of a LoRA adapter; 0 trains every weight.", minimum=0, common=True)
    lora_alpha: float | None = setting(
        None, "The adapter's output is scaled by alpha / rank. Unset: twice the rank.", above=0
    )
    lora_targets: list[str] = setting(
        ["all-linear"], "Layers that get an adapter, such as q_proj; all-linear leaves out head and experts."
    )

    @property
    def key(self) -> str:
        """The setting that names it, for findings."""
        return "model.name"


@dataclass
class DataConfig:
    """Where prompts come from and how they are shown to the model."""

    train: list[str] = setting(
        [],
        "Training rows: files, globs, hf://datasets/OWNER/NAME/PATH, or builtin:last_word, "
        "builtin:lookup, builtin:arithmetic, builtin:countdown.",
        path="source",
        common=True,
    )
    eval: list[str] = setting(
        [], "Held-out rows, and the input of `generate` and `eval`.", path="source", common=True
    )
    weights: list[float] = setting(
        [], "Share of each training source in a step. Unset: in proportion to their rows.", minimum=0
    )
    shuffle: bool = setting(True, "Shuffle each epoch. Off: rows come in the order of the files.")
    prompt_column: str = setting(AUTO, "The column with the prompt; auto looks for the usual names.")
    answer_column: str = setting(
        AUTO, "The column with the reference answer, dotted if nested; auto looks for the usual names."
    )
    system_prompt: str | None = setting(
        None, "A system turn for prompts that have none. {column}, alone, takes it from the row."
    )
    prompt_template: str = setting(
        "{prompt}", "Text of the user's turn. {column} is replaced; other braces stay as they are."
    )
    max_prompt_tokens: int = setting(
        512, "Longest prompt, chat template included.", minimum=1, unit="tokens", common=True
    )
    overlong: Literal["drop", "error"] = setting("drop", "Drop and count longer prompts, or refuse them.")


@dataclass
class RewardConfig:
    """How a response is scored."""

    functions: list[str | dict[str, Any]] = setting(
        [],
        "Built-ins (math, exact, countdown, format, length, judge), model:NAME, file.py:function or "
        "package.module:function; or a mapping with its own settings, as in {function: length, weight: 0.1}.",
        path="reward",
        common=True,
        members=settings_of(RewardEntry),
    )
    weights: list[float] = setting([], "Weight of each function in the sum. Unset: 1 each.")
    args: dict[str, Any] = setting({}, "Extra arguments, given to each function that has such a parameter.")
    timeout_seconds: float = setting(
        30.0, "A call that takes longer is ended and its sample left out.", above=0, unit="seconds"
    )
    concurrency: int = setting(64, "The most calls of async functions that are in flight at once.", minimum=1)
    processes: int | Auto = setting(
        AUTO,
        "Processes that call the functions. auto: one, and more while scoring is slow.",
        minimum=1,
        maximum=256,
    )
    completions: Literal["auto", "text", "messages"] = setting(
        "auto", "The form of prompts and completions for a function in TRL's style. auto: as in the data."
    )

    @property
    def entries(self) -> list[RewardEntry]:
        """The functions, each with this section's settings wherever it gives none of its own."""
        entries = []
        for item, weight in zip(self.functions, chain(self.weights, repeat(1.0)), strict=False):
            own: dict[str, Any] = item if isinstance(item, dict) else {"function": item}
            shared: dict[str, Any] = {"weight": weight, "timeout_seconds": self.timeout_seconds}
            entries.append(RewardEntry(**shared | own | {"args": self.args | own.get("args", {})}))
        return named(entries)


@dataclass
class EnvironmentConfig:
    """The tools that the model may call, and the environment that answers it."""

    tools: list[str] = setting(
        [], "Functions with type hints and a docstring, each as file.py:function.", path="code"
    )
    factory: str | None = setting(
        None,
        "A class, as file.py:Class. Each episode gets an instance, whose methods are tools.",
        path="code",
    )
    args: dict[str, Any] = setting(
        {}, "Arguments for the factory, and for each tool that has such a parameter. The model sees none."
    )
    max_turns: int = setting(
        8, "An episode ends after this many turns of the model.", minimum=1, unit="turns"
    )
    max_tool_tokens: int = setting(512, "A tool's result is cut to this length.", minimum=1, unit="tokens")
    timeout_seconds: float = setting(
        30.0, "A call that takes longer is ended, and the model is told so.", above=0, unit="seconds"
    )
    tool_format: Literal["auto", "hermes", "qwen_xml", "llama", "simple"] = setting(
        "auto", "How the model writes a call. auto: as its chat template does."
    )

    @property
    def is_set(self) -> bool:
        return bool(self.tools or self.factory)


@dataclass
class AlgorithmConfig:
    """How rewards become a gradient."""

    advantage: Literal["grpo", "dr_grpo", "rloo", "reinforce_pp", "gae"] | str = setting(
        "grpo",
        "How a response is measured against others; gae trains a critic (PPO).",
        path="code",
        common=True,
    )
    loss: Literal["clip", "gspo", "cispo"] | str = setting("clip", "The policy loss.", path="code")
    args: dict[str, Any] = setting(
        {}, "Arguments for your own advantage and loss, by their parameters' names."
    )
    aggregation: Literal["token_mean", "sequence_mean", "sequence_sum", "fixed_length"] = setting(
        "token_mean", "How the losses of tokens add up to the loss of an update."
    )
    clip_low: float = setting(0.2, "The probability ratio is clipped below at 1 − this.", minimum=0)
    clip_high: float = setting(0.2, "The probability ratio is clipped above at 1 + this.", minimum=0)
    dual_clip: float = setting(3.0, "Largest ratio that counts for a negative advantage.", above=1)
    kl_coef: float = setting(
        0.0, "Strength of the pull towards the starting model; 0 needs no reference.", minimum=0, common=True
    )
    reference: bool = setting(
        False,
        "Keep the starting model even with no kl_coef, to chart KL. A loss that needs it turns this on.",
    )
    kl_estimator: Literal["k3", "k1", "k2", "abs"] = setting("k3", "How KL is estimated for each token.")
    kl_in: Literal["loss", "reward"] = setting("loss", "Add KL to the loss, or take it from the reward.")
    teacher: str | None = setting(
        None, "A model to distil, with the same token ids: a folder, or ID[@REVISION].", path="model"
    )
    teacher_coef: float = setting(1.0, "Strength of the pull towards the teacher.", above=0)
    entropy_coef: float = setting(0.0, "Strength of the entropy bonus.", minimum=0)
    router_loss_coef: float = setting(
        0.0, "Strength of the loss that spreads a response's tokens over a mixture's experts.", minimum=0
    )
    rollout_correction: Literal["token", "sequence", "none"] = setting(
        "token", "Importance weights, capped at 2, for the gap between sampler and trainer."
    )
    mask_truncated: bool = setting(False, "Leave responses that were cut off out of the loss.")
    dynamic_sampling: bool = setting(
        False, "Set aside groups whose rewards are all equal, and draw new prompts in their place."
    )
    gamma: float = setting(1.0, "Discount per token, for gae and reinforce_pp.", minimum=0, maximum=1)
    gae_lambda: float = setting(1.0, "GAE's trade between bias (0) and variance (1).", minimum=0, maximum=1)


@dataclass
class CriticConfig:
    """The value model, used when algorithm.advantage is gae."""

    lr: float = setting(1e-5, "The critic's learning rate.", above=0, maximum=1)
    warmup_steps: int = setting(0, "Steps in which only the critic learns.", minimum=0, unit="steps")
    value_clip: float = setting(0.5, "How far a value may move in one step and still count.", above=0)


@dataclass
class RolloutConfig(Generic[OrAuto]):
    """How responses are sampled."""

    backend: Literal["vllm", "transformers"] | OrAuto = setting(
        AUTO, "The sampler; auto takes vLLM on a GPU that it supports."
    )
    group_size: int = setting(8, "Responses to each prompt.", minimum=1, unit="responses", common=True)
    max_response_tokens: int = setting(
        512, "A response is cut off at this length.", minimum=1, unit="tokens", common=True
    )
    temperature: float = setting(1.0, "Sampling temperature.", minimum=0, common=True)
    top_p: float = setting(1.0, "Sample from the likeliest tokens up to this share.", above=0, maximum=1)
    top_k: int = setting(0, "Sample from this many likeliest tokens; 0 or -1 is off.", minimum=-1)
    stop: list[str] = setting([], "A response ends with the token that completes one of these texts.")
    max_staleness: int = setting(
        0,
        "How many steps old the weights that sampled a trained token may be. Above 0, generation runs ahead.",
        minimum=0,
        unit="steps",
    )
    workers: int = setting(
        0,
        "This many of cluster.workers only generate, and the rest only train. 0: every worker does both.",
        minimum=0,
        unit="workers",
    )
    tensor_parallel: int | OrAuto = setting(AUTO, "GPUs that share one vLLM.", minimum=1, unit="GPUs")
    memory_fraction: float | OrAuto = setting(
        AUTO, "vLLM's share of a GPU's memory, for weights and cache.", above=0, maximum=1
    )
    max_gap: float | OrAuto = setting(
        AUTO,
        "Before the first update, a larger rollout gap between sampler and trainer stops the run.",
        above=0,
    )
    vllm_args: dict[str, Any] = setting({}, "Further arguments for vLLM, apart from those that rltui sets.")


@dataclass
class TrainConfig(Generic[OrAuto]):
    """The length of the run, the optimizer, and its use of memory."""

    steps: int | None = setting(
        None, "Length of the run; replaces epochs.", minimum=1, unit="steps", common=True
    )
    epochs: float | None = setting(
        1.0, "Length of the run in passes over the data; replaces steps.", above=0, unit="epochs"
    )
    prompts_per_step: int = setting(
        32, "Prompts in one step, over all workers.", minimum=1, unit="prompts", common=True
    )
    updates_per_step: int = setting(1, "Optimizer steps that share a step's prompts.", minimum=1)
    passes: int = setting(1, "Times that a step's samples are trained on.", minimum=1)
    lr: float = setting(1e-6, "AdamW's learning rate.", above=0, maximum=1, common=True)
    schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How the learning rate falls after the warm-up."
    )
    min_lr_ratio: float = setting(
        0.0, "The share of the learning rate that a schedule falls to.", minimum=0, maximum=1
    )
    warmup_steps: int = setting(0, "Steps in which the learning rate rises.", minimum=0, unit="steps")
    warmup_ratio: float = setting(
        0.0, "The warm-up as a share of the run, while warmup_steps is 0.", minimum=0, maximum=1
    )
    betas: list[float] = setting(
        [0.9, 0.999], "How slowly AdamW forgets the gradient, and its square.", minimum=0, below=1, length=2
    )
    eps: float = setting(1e-8, "AdamW's epsilon, which is added to its divisor.", minimum=1e-30, maximum=1)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", minimum=0)
    max_grad_norm: float = setting(1.0, "Gradients are scaled down to this norm; 0 is off.", minimum=0)
    micro_batch_tokens: int | OrAuto = setting(
        AUTO,
        "Tokens per worker in one backward pass. Fewer use less memory; the gradient is the same.",
        minimum=1,
        unit="tokens",
    )
    gradient_checkpointing: bool | OrAuto = setting(
        AUTO, "Compute activations again in the backward pass: less memory, about a third slower."
    )
    keep_layers: int | OrAuto = setting(
        AUTO,
        "With gradient_checkpointing, how many layers keep their activations all the same.",
        minimum=0,
        unit="layers",
    )
    keep_logits: bool | OrAuto = setting(
        AUTO, "Keep a micro-batch's logits for the backward pass: more memory, and the head runs once."
    )
    compile: bool | OrAuto = setting(
        AUTO, "Fuse each layer's norms, RoPE and MLP with torch.compile, which slows the first step."
    )
    offload: Literal["none", "between_phases", "always"] | OrAuto = setting(
        AUTO, "Keep the trainer's state in host RAM: never, while generating, or always (slow)."
    )
    shard_size: int | OrAuto = setting(
        AUTO, "Workers that share one copy of the weights and optimizer.", minimum=1, unit="workers"
    )


@dataclass
class EvalConfig:
    """Scoring on data.eval, during training and with `generate` and `eval`."""

    every: int = setting(0, "Steps between evals; 0 is only after the last.", minimum=0, unit="steps")
    before_training: bool = setting(True, "Also evaluate before the first step.")
    max_prompts: int | None = setting(
        None, "Score only this many rows, from the top of each file. Unset: all.", minimum=1, unit="prompts"
    )
    samples: int = setting(1, "Responses to each prompt; the k of pass@k.", minimum=1, unit="responses")
    temperature: float = setting(0.0, "Sampling temperature; 0 is greedy.", minimum=0)
    top_p: float | None = setting(None, "Unset: as rollout.top_p.", above=0, maximum=1)
    top_k: int | None = setting(None, "Unset: as rollout.top_k.", minimum=-1)
    max_response_tokens: int | None = setting(
        None, "Unset: as rollout.max_response_tokens.", minimum=1, unit="tokens"
    )


@dataclass
class CheckpointConfig:
    """What is saved so that a run can go on."""

    every: int = setting(
        50, "Steps between checkpoints; 0 is only at the end or on stop.", minimum=0, unit="steps"
    )
    keep: int | Literal["all"] = setting(2, "How many of the newest checkpoints stay.", minimum=1)
    keep_best: bool = setting(False, "Save a checkpoint at each new best eval, and keep the best one too.")
    dir: str | None = setting(
        None, "A folder for checkpoints, shared by all nodes. Unset: the run's folder.", path="file"
    )

    @property
    def most_kept(self) -> int:
        """`keep` as a number."""
        return sys.maxsize if self.keep == "all" else self.keep


@dataclass
class ClusterConfig(Generic[OrAuto]):
    """Where the workers run."""

    address: str = setting("local", "local starts Ray here; or the address of a running Ray cluster.")
    device: Literal["cuda", "cpu"] | OrAuto = setting(AUTO, "The kind of device to train on.")
    workers: int | OrAuto = setting(AUTO, "One per GPU, or CPU ranks; auto is every GPU, or 1.", minimum=1)


@dataclass
class LogConfig:
    """Copies of the metrics for other tools."""

    trackers: list[Literal["tensorboard", "wandb"]] = setting([], "Trackers that also get the metrics.")
    project: str = setting("rltui", "The project's name in W&B. WANDB_PROJECT replaces the default.")


@dataclass
class Config(Generic[OrAuto]):
    description: str = setting("", "A line about this config, shown in lists.")
    seed: int = setting(0, "Seeds the order of the data, sampling and new weights.", minimum=0)
    model: ModelConfig[OrAuto] = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    environment: EnvironmentConfig = field(default_factory=EnvironmentConfig)
    algorithm: AlgorithmConfig = field(default_factory=AlgorithmConfig)
    critic: CriticConfig = field(default_factory=CriticConfig)
    rollout: RolloutConfig[OrAuto] = field(default_factory=RolloutConfig)
    train: TrainConfig[OrAuto] = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    cluster: ClusterConfig[OrAuto] = field(default_factory=ClusterConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def get(self, key: str) -> Any:
        return reduce(getattr, key.split("."), self)

    def replace(self, values: Mapping[str, Any]) -> "Config[OrAuto]":
        """A copy with already parsed values, by dotted key."""
        config = self
        for key, value in values.items():
            section, _, name = key.rpartition(".")
            changed = dataclasses.replace(config.get(section), **{name: value}) if section else value
            config = dataclasses.replace(config, **{section or name: changed})
        return config

    def resolved(self) -> "ResolvedConfig":
        """The same settings, as the type that the plan and the engine take. None may still be on auto."""
        if left := self.on_auto():
            raise ValueError(f"{', '.join(left)} can't be auto here: the check gives each a value at launch")
        return cast(ResolvedConfig, self)

    def on_auto(self) -> list[str]:
        return [key for key, each in SETTINGS.items() if each.allows_auto and self.get(key) == AUTO]

    def flat(self) -> dict[str, Any]:
        return {key: self.get(key) for key in SETTINGS}

    def to_json(self) -> dict[str, Any]:
        """For showing and for trackers, so its secrets are masked."""
        return masked(dataclasses.asdict(self))

    @property
    def code(self) -> dict[str, list[CodeName]]:
        """For each setting that can name users' code, what it names, built-ins too."""
        values = {key: self.get(key) or [] for key, each in SETTINGS.items() if each.path == "code"}
        return {"reward.functions": [entry.code for entry in self.reward.entries]} | {
            key: list(map(CodeName, [value] if isinstance(value, str) else value))
            for key, value in values.items()
        }

    @property
    def trainers(self) -> int:
        """How many workers train, once `cluster.workers` has a value. They are the first ranks."""
        return cast(int, self.cluster.workers) - self.rollout.workers

    @property
    def samplers(self) -> int:
        """How many workers generate. They are the last ranks."""
        return self.rollout.workers or cast(int, self.cluster.workers)

    @property
    def training_sequence(self) -> int:
        """The most tokens of a prompt and its response in training."""
        return self.data.max_prompt_tokens + self.rollout.max_response_tokens

    @property
    def longest_response(self) -> int:
        """The most tokens that any response may have, in training or in an eval."""
        return max(self.rollout.max_response_tokens, self.eval.max_response_tokens or 0)


ResolvedConfig = Config[Never]

SETTINGS: dict[str, Setting] = settings_of(Config)
RIVALS = {"train.steps": "train.epochs", "train.epochs": "train.steps"}  # giving one unsets the other
SECTIONS: tuple[str, ...] = tuple(dict.fromkeys(key.split(".")[0] for key in SETTINGS if "." in key))
