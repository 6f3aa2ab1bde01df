import pickle
import traceback

import pytest

from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import Config
from rltui_engine.runs.failure import Fault, diagnose

pytestmark = pytest.mark.usefixtures("own_home")

CONFIG = Config().replace(
    {
        "cluster.device": "cuda",
        "cluster.workers": 8,
        "rollout.memory_fraction": 0.6,
        "train.micro_batch_tokens": 3000,
        "train.gradient_checkpointing": False,
        "train.keep_layers": 0,
        "train.keep_logits": True,
        "train.offload": "none",
        "train.shard_size": 4,
    }
)
CUDA_OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of"
)
RAY_DEATH = (
    "The actor died unexpectedly before finishing this task. Worker exit type: SYSTEM_ERROR. "
    "Some common causes include: (1) the process was killed by the OOM killer due to high memory usage"
)


def applied(config, fix):
    draft = Draft("", config.flat()).with_overrides(fix)
    assert not draft.findings
    return draft.config


@pytest.mark.parametrize(
    ("kind", "text", "code"),
    [
        ("exception", CUDA_OOM, "gpu-out-of-memory"),
        (
            "exception",
            "NCCL error: unhandled cuda error\nCuda failure 2 'out of memory'",
            "gpu-out-of-memory",
        ),
        ("exception", "ValueError: No available memory for the cache blocks.", "kv-cache-too-small"),
        ("exception", "RuntimeError: DefaultCPUAllocator: can't allocate memory", "host-out-of-memory"),
        (
            "exception",
            "ray.exceptions.OutOfMemoryError: the node running low on memory",
            "host-out-of-memory",
        ),
        ("worker-died", "The kernel's oom_kill count rose as the worker died.", "host-out-of-memory"),
        ("worker-died", RAY_DEATH, "worker-died"),
        ("worker-frozen", "No heartbeat for 20 s.", "worker-frozen"),
        (
            "exception",
            "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3",
            "collective-timeout",
        ),
        (
            "exception",
            "NCCL error: Cuda failure 217 'peer access is not supported between",
            "nccl-peer-access",
        ),
        ("exception", "ncclSystemError: System call failed", "collective-failed"),
        (
            "exception",
            "Error while creating shared memory segment /dev/shm/nccl-x (size 9)",
            "shared-memory-full",
        ),
        ("exception", "OSError: [Errno 122] Disk quota exceeded", "disk-full"),
        ("exception", "RuntimeError: CUDA error: uncorrectable ECC error encountered", "gpu-fault"),
    ],
)
def test_causes_are_told_apart_and_placed(kind, text, code):
    failure = diagnose(Fault(kind, text, "train", 3, 12), CONFIG)
    assert (failure.code, failure.details) == (code, text)
    assert "rank 3" in failure.message and "train phase of step 12" in failure.message
    applied(CONFIG, failure.fix or [])
    assert pickle.loads(pickle.dumps(failure)).fix == failure.fix


def fill_disk():
    with open("/dev/full", "wb", buffering=0) as file:
        file.write(b"x")


@pytest.mark.parametrize(
    ("provoke", "code", "said"),
    [
        (fill_disk, "disk-full", "checkpoint.dir"),
        (lambda: bytearray(1 << 60), "host-out-of-memory", "not GPU memory"),
        (lambda: {}["missing"], "driver-error", "KeyError: 'missing'"),
    ],
)
def test_real_tracebacks(provoke, code, said):
    with pytest.raises((OSError, MemoryError, KeyError)) as raised:
        provoke()
    failure = diagnose(
        Fault("driver-error", "".join(traceback.format_exception(raised.value)), "checkpoint"), CONFIG
    )
    assert failure.code == code and said in failure.message and "Traceback" not in failure.message


def test_repeated_oom_in_training_walks_down_to_one_sequence_and_then_gives_up():
    config, fixes = CONFIG, []
    while fix := diagnose(Fault("exception", CUDA_OOM, "train", 0), config).fix:
        config, fixes = applied(config, fix), fixes + fix
    assert fixes == [
        "train.keep_logits=false",
        "train.keep_layers=0",
        "train.micro_batch_tokens=1500",
        "train.micro_batch_tokens=1024",
        "train.gradient_checkpointing=true",
        "train.shard_size=8",
        "train.offload=always",
    ]


@pytest.mark.parametrize("phase", ["generate", "sync", "eval", "loading"])
def test_oom_while_sampling_names_the_samplers_share(phase):
    fix = diagnose(Fault("exception", CUDA_OOM, phase, 0), CONFIG).fix
    assert fix == ["rollout.memory_fraction=0.51", "train.offload=between_phases"]
