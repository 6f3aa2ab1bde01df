import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TrainingArguments, get_scheduler

from rltui_engine.algorithms.schedules import learning_rate_factor
from rltui_engine.config.schema import TrainConfig


@pytest.mark.parametrize(
    ("schedule", "floor", "name", "options"),
    [
        ("constant", 0, "constant_with_warmup", {}),
        ("linear", 0, "linear", {}),
        ("cosine", 0, "cosine", {}),
        ("linear", 0.3, "polynomial", {"lr_end": 0.3}),
        ("cosine", 0.1, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
    ],
)
@given(total=st.integers(2, 60), warmup=st.floats(0, 0.5))
def test_schedules(schedule, floor, name, options, total, warmup):
    arguments = TrainingArguments.__new__(TrainingArguments)  # building it would look for devices
    arguments.warmup_steps = warmup
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = get_scheduler(name, optimizer, arguments.get_warmup_steps(total), total, options)
    train = TrainConfig(schedule=schedule, min_lr_ratio=floor, warmup_ratio=warmup)
    for step in range(1, total + 1):
        assert learning_rate_factor(train, step, total) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
