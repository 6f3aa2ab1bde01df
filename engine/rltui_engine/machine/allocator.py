"""Makes glibc reuse the memory of freed tensors, as torch's own allocator does on a GPU."""

import ctypes
import platform

# From malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT = 2**25  # larger blocks would leave holes that the heap has to grow past

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Left alone, glibc hands a phase's pages back, and the kernel clears them again one fault at a time."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
