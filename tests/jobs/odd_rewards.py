"""Rewards with something wrong with them, to provoke alerts."""

import zlib


def _hash(response):
    return zlib.crc32(response.encode()) % 100 / 100


def never(response):
    return 0.0


def always(response):
    return 1.0


def picky(response):
    return _hash(response) if _hash(response) > 0.5 else None


def enormous(response):
    return _hash(response) * 1e30
