"""Where a piece of work spends its time, by torch's profiler."""

import re
import time
from collections import Counter
from collections.abc import Callable

from torch.autograd import DeviceType
from torch.profiler import profile

# By the names of a CPU's operators and of CUDA's kernels. The first match counts.
KINDS = {
    "attention": "attend|attention|flash|fmha",
    "matrix products": r"linear|project|finish_layer|mm_?$|gemm|nvjet|cutlass",
    "copies": "copy|::cat|catarray|fill|memset|memcpy|index|reorder",
    "other arithmetic": "",
}


def print_profile(title: str, work: Callable[[], object], on_cpu: bool, most: int = 12) -> None:
    """`work` must wait for the device before it returns."""
    with profile() as profiler:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    each, kinds = Counter(), Counter()
    for event in profiler.key_averages():
        if on_cpu or event.device_type == DeviceType.CUDA:
            each[event.key] += (event.self_cpu_time_total if on_cpu else event.self_device_time_total) / 1e6
    for name, spent in each.items():
        kinds[next(kind for kind, names in KINDS.items() if re.search(names, name.lower()))] += spent
    kinds["Python, and waiting"] = seconds - each.total()
    print(f"\n{title}: {seconds:.2f} s under the profiler")
    for indent, rows in (("", kinds.most_common()), ("  ", each.most_common(most))):
        for name, spent in rows:
            print(f"{spent / seconds:6.1%}  {indent}{name[:100]}")
