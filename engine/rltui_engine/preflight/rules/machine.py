"""Whether this machine, and what is installed on it, can do what the settings ask."""

from collections.abc import Iterator

from rltui_engine.config.setting import AUTO
from rltui_engine.findings import Finding, error, note, suggest, warning
from rltui_engine.machine.hardware import Gpu
from rltui_engine.machine.units import GIB, MIB, counted, gib
from rltui_engine.planning import devices
from rltui_engine.preflight.compatibility import compiler_findings, flashinfer_findings, torch_findings
from rltui_engine.preflight.situation import Situation

LEAST_SHARED_MEMORY = 256 * MIB
IDLE_GPU_BYTES = GIB  # a desktop or a monitoring tool holds less


def _has_capability(gpu: Gpu) -> str:
    return f"the {gpu.name} has " + ".".join(map(str, gpu.capability or ()))


def device(case: Situation) -> Iterator[Finding]:
    hardware = case.hardware
    if case.on_gpus and not hardware.gpus:
        message = f"cluster.device is cuda, but no NVIDIA GPU is visible. {suggest('doctor')} says more."
        yield error("no-gpu", message, "cluster.device")
    elif hardware.gpus and hardware.torch_device == "cpu" and case.requested.cluster.device != "cpu":
        message = f"torch is built for CPU only, so it can't use {hardware.label}. See {suggest('doctor')}."
        yield (error if case.on_gpus else warning)("torch-without-cuda", message, "cluster.device")


def worker_count(case: Situation) -> Iterator[Finding]:
    gpus, cores = case.hardware.gpu_count, case.hardware.cores
    if case.on_gpus and 0 < gpus < case.workers:
        message = (
            f"cluster.workers is {case.workers:,} and each worker needs a GPU, "
            f"but there {'is' if gpus == 1 else 'are'} only {gpus}. Ray would wait for the others for ever."
        )
        yield error("too-many-workers", message, "cluster.workers")
    elif not case.on_gpus and cores and case.workers > cores:
        message = (
            f"cluster.workers is {case.workers:,} on {counted(cores, 'core')}, which is slower than fewer."
        )
        yield warning("workers-share-cores", message, "cluster.workers")


def bfloat16(case: Situation) -> Iterator[Finding]:
    gpu = devices.oldest_gpu_below(devices.BFLOAT16_CAPABILITY, case.config, case.hardware)
    if gpu and case.config.model.dtype == "bfloat16":
        message = (
            f"model.dtype is bfloat16, which needs compute capability 8.0; {_has_capability(gpu)}. "
            "Use float16, or leave it on auto."
        )
        yield error("bfloat16-unsupported", message, "model.dtype")


def sampler(case: Situation) -> Iterator[Finding]:
    hardware, wanted = case.hardware, case.config.cluster.device
    old = devices.oldest_gpu_below(devices.VLLM_CAPABILITY, case.config, hardware)
    is_there = hardware.vllm_device == wanted or hardware.planned
    lack = (
        "vLLM is not installed"
        if hardware.vllm_device is None
        else f"the installed vLLM is not built for {wanted}"
    )
    if case.uses_vllm and old:
        message = f"vLLM needs compute capability 7.5; {_has_capability(old)}. Leave rollout.backend on auto."
        yield error("vllm-unsupported", message, "rollout.backend")
    elif case.uses_vllm and not is_there:
        message = f"rollout.backend is vllm, but {lack}. See {suggest('doctor')}, or leave it on auto."
        yield error("vllm-missing", message, "rollout.backend")
    elif case.on_gpus and hardware.gpus and case.requested.rollout.backend == AUTO and not (is_there or old):
        message = f"Sampling uses transformers, which is slower, because {lack}. See {suggest('doctor')}."
        yield warning("vllm-missing", message, "rollout.backend")


def libraries(case: Situation) -> Iterator[Finding]:
    gpus = devices.used_gpus(case.config, case.hardware)
    yield from torch_findings(case.hardware, gpus)
    if gpus and case.uses_vllm:
        yield from compiler_findings(case.hardware)
        if not {"attention_backend", "attention_config"} & case.config.rollout.vllm_args.keys():
            yield from flashinfer_findings(case.hardware, gpus)


def compiler(case: Situation) -> Iterator[Finding]:
    if case.purpose == "train" and case.config.train.compile and case.hardware.has_compiler is False:
        message = (
            "train.compile needs g++ and Python.h, so the run goes on uncompiled. "
            "On Debian or Ubuntu, run: apt install g++ python3-dev."
        )
        yield note("uncompiled", message, "train.compile")
    could_use_kernels = not case.on_gpus and case.config.model.dtype == "float32"
    if could_use_kernels and "a C compiler" in case.hardware.missing_tools:
        message = (
            "Without a C compiler, a run on the CPU is slower. On Debian or Ubuntu, run: apt install gcc."
        )
        yield note("no-cpu-kernels", message, "cluster.device")


def mig_slices(case: Situation) -> Iterator[Finding]:
    if not any(gpu.is_slice for gpu in devices.used_gpus(case.config, case.hardware)):
        return
    if case.workers > 1:
        message = "NCCL doesn't support MIG slices, so a slice trains alone. Use one worker, or whole GPUs."
        yield error("mig-slices", message, "cluster.workers")
    if case.uses_vllm:
        message = (
            "vLLM may take a MIG slice's number for a card's, and then fails as it starts. "
            "If so, set rollout.backend=transformers."
        )
        yield warning("vllm-on-mig", message, "rollout.backend")


def needless_offload(case: Situation) -> Iterator[Finding]:
    if case.on_gpus and case.hardware.shares_memory and case.config.train.offload != "none":
        message = "This GPU's memory is the host's RAM, so train.offload frees nothing. Leave it on auto."
        yield error("offload-frees-nothing", message, "train.offload")


def shared_memory(case: Situation) -> Iterator[Finding]:
    size = case.hardware.shm_bytes
    if (
        size is not None
        and size < devices.AMPLE_SHARED_MEMORY
        and len(devices.used_gpus(case.config, case.hardware)) > 1
    ):
        message = (
            f"/dev/shm has only {gib(size)}, and GPUs talk to each other through it. "
            "Give it at least 1 GiB; for Docker, start the container with --shm-size=16g."
        )
        yield (error if size < LEAST_SHARED_MEMORY else warning)(
            "shared-memory-small", message, "cluster.workers"
        )


def other_processes(case: Situation) -> Iterator[Finding]:
    busy = [gpu for gpu in devices.used_gpus(case.config, case.hardware) if gpu.used_bytes > IDLE_GPU_BYTES]
    if busy and not case.hardware.shares_memory:  # there, the system always does
        held = ", ".join(f"{gib(gpu.used_bytes)} of GPU {gpu.index}" for gpu in busy)
        message = f"Other processes hold {held}. The plan counts on the rest; --gpus picks other cards."
        yield warning("gpu-in-use", message)


def ray_cluster(case: Situation) -> Iterator[Finding]:
    """In place of the other rules, since this machine may be unlike the cluster's."""
    if not case.on_gpus:
        basis = "It is planned as a cluster of CPUs; for GPUs, set cluster.device=cuda."
    elif case.hardware.gpus:
        basis = f"The plan takes each of its nodes to be like this one, {case.hardware.label}."
    else:
        basis = (
            "Each auto has a cautious value for a recent GPU; `rltui check --hardware` works out better ones."
        )
    message = f"The cluster's devices, RAM, libraries and shared folders can't be checked from here. {basis}"
    yield note("cluster-unchecked", message, "cluster.address")
    if case.requested.cluster.workers == AUTO and case.on_gpus:
        message = (
            f"cluster.workers is auto, which here means {case.workers}. Set it to use more of the cluster."
        )
        yield warning("cluster-workers-auto", message, "cluster.workers")


RULES = (
    device,
    worker_count,
    bfloat16,
    sampler,
    libraries,
    compiler,
    mig_slices,
    needless_offload,
    shared_memory,
    other_processes,
)
