"""A reward for tests of training."""

import zlib


def varied(response):
    """Differs within nearly every group of a random model, so that there is always a gradient."""
    return zlib.crc32(response.encode()) % 100 / 100
