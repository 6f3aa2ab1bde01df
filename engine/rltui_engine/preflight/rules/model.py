"""Whether the settings suit the model."""

from collections.abc import Iterator

from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.models.families import family_of
from rltui_engine.models.shape import read_context
from rltui_engine.preflight.situation import Situation


def response_keys(case: Situation) -> list[str]:
    """The settings that limit a response in this command."""
    config = case.requested
    own = ["eval.max_response_tokens"] if config.eval.max_response_tokens else []
    return own if own and case.purpose == "generate" else ["rollout.max_response_tokens", *own]


def kind_of_model(case: Situation) -> Iterator[Finding]:
    name, architectures = case.requested.model.name, str(case.model.get("architectures"))
    if case.model.get("is_encoder_decoder") or "ForMaskedLM" in architectures:
        yield error(
            "not-a-causal-model", f"{name} is not a causal language model. Name one that is.", "model.name"
        )
    elif case.model.get("quantization_config"):
        message = (
            f"{name} is quantized, and rltui loads only plain weights. Name the model that it was made from."
        )
        yield error("model-quantized", message, "model.name")
    elif case.model and case.shape is None:
        message = (
            f"There is no memory plan for the architecture {str(case.model.get('model_type'))[:60]}, "
            "so each auto has a cautious value and memory is not checked."
        )
        yield note("architecture-unknown", message, "model.name")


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


RULES = (kind_of_model, context_length, float16_overflow, lora_targets)
