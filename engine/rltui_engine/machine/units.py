"""Sizes, and how messages write them."""

MIB = 2**20
GIB = 2**30

DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB / 10 else f"{size / MIB:,.0f} MiB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def ceil_div(total: int, parts: int) -> int:
    return -(-total // parts)
