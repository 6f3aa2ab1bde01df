"""The private names of other libraries that rltui still uses. Ruff's SLF001 keeps out new ones.

vLLM's are tried on a real engine in rollout/test_samplers.py.
"""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_the_flash_kernel_takes_the_arguments_that_tree_attention_passes():
    import torch

    names = [each.name for each in torch.ops.aten._flash_attention_forward.default._schema.arguments]
    assert names[:7] == ["query", "key", "value", "cum_seq_q", "cum_seq_k", "max_q", "max_k"]
    keywords = {
        "dropout_p",
        "is_causal",
        "return_debug_mask",
        "scale",
        "window_size_left",
        "window_size_right",
    }
    assert keywords <= set(names)


def test_a_transformers_model_names_its_layers(tiny_model):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_model())
    assert type(model.model.layers[0]).__name__ in model._no_split_modules


def test_transformers_loads_a_tokenizer_with_torch_hidden(tiny_model, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "rltui_engine.models.serialise",
        tiny_model(),
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " transformers" in done.stderr and " torch._C" not in done.stderr


def test_transformers_describes_a_tool_with_torch_hidden():
    program = (
        "from rltui_engine.environments.tools import Tool\n"
        "def now() -> str:\n    'Tells the time.'\n"
        "print(Tool('now', now, {}).schema())"
    )
    command = [sys.executable, "-X", "importtime", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Tells the time" in done.stdout and " torch._C" not in done.stderr
