"""What a command's exit status means."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0  # or stopped on request
    FAILED = 1
    REFUSED = 2
    INTERRUPTED = 130
    PIPE_CLOSED = 141
