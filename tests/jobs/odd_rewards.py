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


def only_a(response):
    return response.count("a") / 8


def letters(response):
    return sum(each in "abcdefghijklmnopqrstuvwxyz" for each in response) / 8


def printable(response):
    return sum(" " < each <= "~" for each in response) / 8


def digits(response):
    return sum(each in "0123456789" for each in response) / 8


def proxy(response, answer):
    """Training, on sums, pays for one letter. The eval, on words, pays for variety."""
    return len(set(response)) / 8 if answer.isalpha() else only_a(response)


def enormous(response):
    return _hash(response) * 1e30
