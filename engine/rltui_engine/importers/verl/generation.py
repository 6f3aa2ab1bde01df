"""verl's main_generation, and main_generation_server, which took its place with main_ppo's key names."""

from __future__ import annotations

from rltui_engine.importers import shared
from rltui_engine.importers.tables import Dialect, Rule
from rltui_engine.importers.value import Value
from rltui_engine.importers.verl import derive, tools
from rltui_engine.importers.verl.leftovers import FEATURES, IGNORED, MODEL, ROLLOUT
from rltui_engine.importers.verl.rules import PPO

_COMMON = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": 8, "rollout.do_sample": True} | tools.DEFAULTS
_DEFAULTS = _COMMON | {
    "data.n_samples": 5,
    "rollout.temperature": 1.0,
    "rollout.top_k": 50,
    "rollout.top_p": 0.7,
    "rollout.prompt_length": 1536,
    "rollout.response_length": 512,
}
_SERVER_DEFAULTS = _COMMON | {
    "data.n_samples": 1,
    "rollout.temperature": 1.0,
    "rollout.response_length": 512,
}


def _sampler(name: str) -> str:
    return f"rollout.{name}|{ROLLOUT}.{name}"


_PROMPT_LENGTH = _sampler("prompt_length") + "|data.max_prompt_length"
RULES = (
    Rule("model.name", f"model.path|{MODEL}.path", Value.text),
    Rule("model.dtype", _sampler("dtype"), shared.one_of(shared.DTYPES)),
    Rule(
        "model.trust_remote_code", f"model.trust_remote_code|data.trust_remote_code|{MODEL}.trust_remote_code"
    ),
    Rule("model.chat_template_args", "data.apply_chat_template_kwargs.*"),
    Rule("data.eval", "data.path|data.train_files", shared.files),
    Rule("data.prompt_column", "data.prompt_key"),
    Rule("data.max_prompt_tokens", _PROMPT_LENGTH),
    Rule("rollout.backend", _sampler("name"), shared.one_of(derive.BACKENDS)),
    Rule(
        "rollout.max_response_tokens",
        f"{_sampler('response_length')}|data.max_response_length {_sampler('max_model_len')}",
        shared.response_tokens,
        context=_PROMPT_LENGTH,
    ),
    Rule("rollout.top_p", _sampler("top_p")),
    Rule("rollout.top_k", _sampler("top_k")),
    Rule("rollout.tensor_parallel", _sampler("tensor_model_parallel_size")),
    Rule("rollout.memory_fraction", _sampler("gpu_memory_utilization")),
    Rule("eval.samples", f"data.n_samples|{ROLLOUT}.n"),
    Rule("eval.temperature", f"{_sampler('temperature')} {_sampler('do_sample')}", derive.temperature),
    *(rule for rule in PPO.rules if rule.setting.startswith(("cluster.", "environment."))),
)
_IGNORED = {
    "Every GPU samples here.": f"{ROLLOUT}.nnodes",
    "Give it to `rltui generate` as --output.": "data.output_path",
    "Generation trains nothing.": "actor.* actor_rollout_ref.actor.* rollout.n data.shuffle trainer.v1.*",
} | IGNORED

GENERATION = Dialect("verl", RULES, _DEFAULTS, FEATURES, _IGNORED, purpose="generate")
GENERATION_SERVER = Dialect("verl", RULES, _SERVER_DEFAULTS, FEATURES, _IGNORED, purpose="generate")
