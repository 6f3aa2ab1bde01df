"""Of two right answers, prefer the shorter. A wrong one gains nothing by being short."""


def shorter_is_better(rewards, lengths, penalty):
    extra = (lengths - lengths.min()) / lengths.max()  # from 0, for the group's shortest, to below 1
    shaped = rewards * (1 - penalty * extra)
    return (shaped - shaped.mean()) / (shaped.std() + 1e-6)
