import zlib


def varied(response, answer):
    """Differs within each group of a random model, and from row to row."""
    return zlib.crc32(f"{answer} {response}".encode()) % 100 / 100
