"""A worker's place in its group, and the variables that it must set before it imports torch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from rltui_engine.config.schema import WorkerRole
from rltui_engine.machine.detection import worker_path
from rltui_engine.machine.limits import interface_of, usable_cores
from rltui_engine.usercode.copies import COPIES_VARIABLE

LOOPBACK = "127.0.0.1"
NO_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_PASSED_ON = ("HF_", "NCCL_", "TORCH_NCCL_", "GLOO_", "VLLM_", "PYTORCH_", "RLTUI_CACHE", COPIES_VARIABLE)


@dataclass(frozen=True)
class RankInfo:
    """Where a worker stands in its group. The defaults describe the only worker of a run on one machine."""

    device: str
    backend: str
    rank: int = 0
    world_size: int = 1
    local_workers: int = 1
    address: str = LOOPBACK
    master_address: str = LOOPBACK
    master_port: int = 0
    meeting_file: str | None = None  # in place of the port, for ranks that share a node
    one_machine: bool = True
    threads: int | None = None
    samplers: int = 0  # the last ranks, if they only generate

    @property
    def role(self) -> WorkerRole | None:
        """None if every worker does both."""
        if not self.samplers:
            return None
        return "trainer" if self.rank < self.world_size - self.samplers else "sampler"

    @property
    def peers(self) -> range:
        """The ranks of its role. To FSDP and to vLLM, they are the whole world."""
        first_sampler = self.world_size - self.samplers
        return range(first_sampler, self.world_size) if self.role == "sampler" else range(first_sampler)

    @property
    def thread_count(self) -> int:
        return self.threads or max(1, usable_cores() // self.local_workers)


def settings_to_pass_on() -> dict[str, str]:
    """The user's variables for the hub, NCCL and vLLM, and ours, which a cluster's nodes lack."""
    return {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}


def worker_environment(info: RankInfo, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that a worker needs on top of those that it has `inherited`."""
    required = NO_REPORTS | {
        "RANK": str(info.peers.index(info.rank)),
        "WORLD_SIZE": str(len(info.peers)),
        "LOCAL_RANK": "0",  # each worker sees only its own GPU
        "MASTER_ADDR": info.master_address,
        "MASTER_PORT": str(info.master_port),
        "OMP_NUM_THREADS": str(info.thread_count),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": info.address,  # or vLLM looks for a route to a public address
    }
    defaults = {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Left alone, gloo takes the address of the host's name, which other nodes often can't reach.
    if interface := interface_of(info.address):
        sockets = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
        (required if info.one_machine else defaults).update(sockets)
    if info.device == "cuda":
        defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # numbers as in nvidia-smi
        required |= _allocator_settings(inherited)
        if info.backend == "vllm":
            required["PATH"] = worker_path(inherited)
            # These map a peer's memory, and each worker sees only its own GPU.
            defaults |= {"VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}
    else:
        required["CUDA_VISIBLE_DEVICES"] = ""
        defaults["THP_MEM_ALLOC_ENABLE"] = "1"  # large tensors get huge pages, and so fewer page faults
    return {name: value for name, value in defaults.items() if name not in inherited} | required


def set_worker_environment(info: RankInfo) -> None:
    os.environ.update(worker_environment(info, os.environ))


def _allocator_settings(inherited: Mapping[str, str]) -> dict[str, str]:
    """Expandable segments stop packed batches from fragmenting memory. vLLM exempts its own pools."""
    names = [name for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF") if inherited.get(name)]
    return {
        name: ",".join(filter(None, [inherited.get(name), "expandable_segments:True"]))
        for name in names or ["PYTORCH_CUDA_ALLOC_CONF"]
        if "expandable_segments" not in inherited.get(name, "")
    }
