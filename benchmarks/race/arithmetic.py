"""The time that a step's matrix products alone would take on this machine."""

import json
import subprocess
import sys

from rltui.hosts.local import LocalHost
from rltui_engine.models.files import model_folder, read_json
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.samples import read_samples

_BEST_RATE = """
import timeit, torch
x = torch.randn(2048, 2048)
onednn = torch.ops.mkldnn
packed = onednn._reorder_linear_weight(x, 32)
kernels = lambda: x @ x, lambda: onednn._linear_pointwise(x, packed, None, "none", [], "")
print(2 * 2048**3 / min(min(timeit.repeat(each, number=1, repeat=12)) for each in kernels))
"""


def matmul_rate() -> float:
    """The best of a dozen large float32 products with each library, in FLOP/s."""
    return float(subprocess.run([sys.executable, "-c", _BEST_RATE], capture_output=True, check=True).stdout)


def groups_by_step(folder: RunFolder) -> list[list]:
    events = [json.loads(line) for line in folder.events.read_bytes().splitlines()]
    paths = [event["path"] for event in events if event["type"] == "samples"]
    return [list(read_samples(LocalHost(), folder.name, path)) for path in paths]


def step_flops(folder: RunFolder) -> float:
    """A mean step: one forward pass to generate and three to train, with each prompt once."""
    model = folder.config().model
    shape, tokenizer = read_json(model_folder(model, "config") / "config.json"), load_tokenizer(model)
    width = shape["hidden_size"]
    keys = width * shape["num_key_value_heads"] // shape["num_attention_heads"]
    body = shape["num_hidden_layers"] * width * (2 * width + 2 * keys + 3 * shape["intermediate_size"])
    steps, products = groups_by_step(folder), 0
    for group in (group for groups in steps for group in groups):
        lengths = [response.tokens for response in group.responses]
        fed = tokenizer.count([group.prompt])[0] + sum(lengths) - len(lengths)
        products += body * fed + width * shape["vocab_size"] * sum(lengths)
    return 8 * products / len(steps)
