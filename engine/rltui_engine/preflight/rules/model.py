"""Whether the settings suit the model."""

from collections.abc import Iterator, Mapping
from typing import Any

from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.models.families import FAMILIES, UNKNOWN, Family, family_of
from rltui_engine.models.shape import read_context, text_family, text_part
from rltui_engine.preflight.situation import Situation


def response_keys(case: Situation) -> list[str]:
    """The settings that limit a response in this command."""
    config = case.requested
    own = ["eval.max_response_tokens"] if config.eval.max_response_tokens else []
    return own if own and case.purpose == "generate" else ["rollout.max_response_tokens", *own]


def kind_of_model(case: Situation) -> Iterator[Finding]:
    yield from trainable_kind(case.requested.model, case.model)


def trainable_kind(model: ModelConfig, config_json: Mapping[str, Any]) -> Iterator[Finding]:
    if config_json.get("is_encoder_decoder") or "ForMaskedLM" in str(config_json.get("architectures")):
        message = f"{model.name} is not a causal language model. Name one that is."
        yield error("not-a-causal-model", message, model.key)
    elif quantization := _quantization(config_json):
        yield _quantized(model, quantization, text_family(config_json))


def _quantization(config_json: Mapping[str, Any]) -> str | None:
    given = config_json.get("quantization_config") or text_part(config_json).get("quantization_config")
    method = given.get("quant_method") if isinstance(given, Mapping) else None
    return str(method or "an unnamed method")[:60] if given else None


def _quantized(model: ModelConfig, method: str, family: Family) -> Finding:
    if method == family.unpacks:
        message = f"{model.name} is stored in {method}. It is run and exported unquantized, in model.dtype."
        return note("model-unpacked", message, model.key)
    message = (
        f"{model.name} is quantized with {method}, and rltui takes only plain weights. Name the model that "
        "it was made from, or a BF16 release of it. To save memory, set model.lora_rank."
    )
    return error("model-quantized", message, model.key)


def _has_own_code(case: Situation) -> bool:
    return case.requested.model.trust_remote_code and "AutoConfig" in str(case.model.get("auto_map"))


def _family(case: Situation) -> Family:
    return UNKNOWN if _has_own_code(case) else text_family(case.model)


def fast_path(case: Situation) -> Iterator[Finding]:
    if not case.model or any(each.severity == "error" for each in kind_of_model(case)):
        return
    family = _family(case)
    losses = {
        "packing and shared prompts (rows are padded, and each repeats its prompt)": not family.packs,
        "chunked logits (a micro-batch's are held whole)": not family.plain_head and case.purpose == "train",
        "a memory plan (each auto has a cautious value, and memory is not checked)": case.shape is None,
    }
    if lost := [loss for loss, applies in losses.items() if applies]:
        kind = (
            "A model's own code"
            if _has_own_code(case)
            else f"The architecture {str(case.model.get('model_type'))[:60]}"
        )
        yield note("architecture-unknown", f"{kind} runs without {'; without '.join(lost)}.", "model.name")


def delta_net_kernels(case: Situation) -> Iterator[Finding]:
    """vLLM brings its own, and a CPU or float32 can't use any."""
    missing = case.facts.missing_kernels
    can_use = case.on_gpus and case.config.model.dtype != "float32" and not case.is_elsewhere
    is_needed = case.shape and case.shape.delta_net and (case.purpose == "train" or not case.uses_vllm)
    if missing and can_use and is_needed:
        message = (
            "The fast kernels for this model's Gated DeltaNet layers aren't installed, so plain torch "
            f"computes them, correctly but more slowly. Run `pip install {' '.join(missing)}`."
        )
        yield warning("kernels-missing", message, "model.name")


def router_loss(case: Situation) -> Iterator[Finding]:
    if not (case.model and case.requested.algorithm.router_loss_coef and case.purpose == "train"):
        return
    if not _family(case).reports_routers:
        known = ", ".join(
            name for name, each in FAMILIES.items() if each.reports_routers and not name.endswith("_text")
        )
        message = f"The router loss works only for {known}. Set algorithm.router_loss_coef to 0."
        yield error("no-router", message, "algorithm.router_loss_coef")


def context_length(case: Situation) -> Iterator[Finding]:
    context, prompt = read_context(case.model), case.requested.data.max_prompt_tokens
    for key in response_keys(case):
        response = case.requested.get(key)
        if context and prompt + response > context:
            message = (
                f"The model takes at most {context:,} tokens, but data.max_prompt_tokens ({prompt:,}) "
                f"and {key} ({response:,}) add up to {prompt + response:,}. Lower one of them."
            )
            yield error("beyond-context", message, key, "data.max_prompt_tokens")


def float16_overflow(case: Situation) -> Iterator[Finding]:
    family = case.model.get("model_type")
    if case.config.model.dtype == "float16" and family_of(family).overflows_float16:
        refusal = ", and vLLM refuses it" if case.uses_vllm else ""
        message = f"{family} models overflow in float16{refusal}. Leave model.dtype on auto."
        yield (error if case.uses_vllm else warning)("float16-unsafe", message, "model.dtype")


def lora_targets(case: Situation) -> Iterator[Finding]:
    model, shape = case.requested.model, case.shape
    if not (shape and model.lora_rank and case.purpose == "train"):
        return
    unknown = [target for target in model.lora_targets if not shape.adapted([target])]
    if "all-linear" in model.lora_targets and len(model.lora_targets) > 1:
        yield error(
            "lora-target", "In model.lora_targets, all-linear must stand alone.", "model.lora_targets"
        )
    elif unknown:
        message = (
            f"model.lora_targets names {', '.join(unknown)}, but the layers of this model that take an "
            f"adapter are {', '.join(shape.linears)}."
        )
        is_fatal = len(unknown) == len(model.lora_targets) or {"lm_head", "embed_tokens"} & set(unknown)
        yield (error if is_fatal else warning)("lora-target", message, "model.lora_targets")


RULES = (
    kind_of_model,
    fast_path,
    delta_net_kernels,
    router_loss,
    context_length,
    float16_overflow,
    lora_targets,
)
