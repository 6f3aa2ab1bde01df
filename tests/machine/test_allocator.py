import platform
import subprocess
import sys

import pytest

PROGRAM = """
import psutil
from rltui_engine.machine.allocator import keep_freed_memory, release_freed_memory

def after_freeing():
    blocks = [b"x" * 2**23 for _ in range(16)]
    del blocks
    return psutil.Process().memory_info().rss

usual = after_freeing()
keep_freed_memory()
kept = after_freeing()
release_freed_memory()
print(round((kept - usual) / 2**27), round((psutil.Process().memory_info().rss - usual) / 2**27))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_freed_memory_is_kept_until_it_is_released():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["1", "0"]
