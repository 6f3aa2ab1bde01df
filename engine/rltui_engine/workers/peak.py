"""The most memory that a worker's device holds over a stretch of time."""

import threading

import psutil
import torch

SAMPLE_SECONDS = 0.005


class PeakWatch:
    """Samples from a thread. torch's counters miss vLLM's sleep, and its cache keeps a peak in view."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._peak = device, 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="peak", daemon=True)
        self._thread.start()

    def stop(self) -> int:
        """The peak, in bytes: of the whole GPU, or of this process's RAM."""
        self._stopped.set()
        self._thread.join()
        return max(self._peak, self._used())

    def _watch(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            self._peak = max(self._peak, self._used())

    def _used(self) -> int:
        if self._device.type == "cpu":
            return psutil.Process().memory_info().rss
        free, total = torch.cuda.mem_get_info(self._device)  # it asks the driver, and takes no allocator lock
        return total - free
