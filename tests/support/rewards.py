"""A reward for tests of training."""

import zlib


def varied(response):
    """Differs within nearly every group of a random model, so that there is always a gradient."""
    return zlib.crc32(response.encode()) % 100 / 100


def of_tokens(prompts, completions, completion_ids, **columns):
    """The same for a model whose vocabulary is mostly beyond its tokenizer, so that its text is empty."""
    return [varied(str(ids)) for ids in completion_ids]
