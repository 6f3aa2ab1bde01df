"""The sizes in which the trainer works. The memory plan reads them too, so this loads no torch."""

# Attention gathers a shared prompt's keys once per response, so they get a limit of their own.
KEYS_PER_BUDGET_TOKEN = 4
QUERY_BLOCK = 1024
LOGIT_CHUNK_ELEMENTS = {"cuda": 2**26, "cpu": 2**23}
WEIGHT_BUCKET_BYTES = 2**28  # the most that trainers send to samplers of their own at once
