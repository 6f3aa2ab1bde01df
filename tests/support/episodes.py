"""Episodes made by hand, for what needs no model."""

from dataclasses import replace

from rltui_engine.algorithms.advantages import assign_advantages
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score


def episode(reward, mask, kl=None, values=None):
    made = Episode(Sample([], [0] * len(mask)), score=Score(reward), kl=kl, old_values=values)
    made.mask[:] = mask
    return made


def with_advantages(groups, algorithm):
    """Takes and returns lists of episodes. A KL figure is taken from the reward as it is."""
    assign_advantages([Group(Prompt([], ""), each) for each in groups], replace(algorithm, kl_coef=1.0))
    return groups


def answered(prompt, texts, ids=(0,)):
    return Group(prompt, [Episode(Sample([], list(ids)), text) for text in texts])
