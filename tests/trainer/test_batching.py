import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.compute.packing import Packing
from rltui_engine.config.schema import AlgorithmConfig, Config
from rltui_engine.jobs.learning import split_into_updates, worth_training
from rltui_engine.samples import Episode, Group, Prompt, Sample, episodes_of, sample_seeds
from rltui_engine.trainer.batching import plan_micro_batches
from rltui_engine.workers.rollouts import share_out

lengths = st.integers(1, 40)
shapes = st.lists(st.tuples(lengths, st.lists(lengths, min_size=1, max_size=6)), max_size=8)


def make_groups(shape):
    def episode(prompt, length):
        sample = Sample(prompt, [0] * length, [0.0] * length)
        return Episode(sample, advantages=np.zeros(length))

    return [
        Group(Prompt([], ""), [episode([index] * size, each) for each in group])
        for index, (size, group) in enumerate(shape)
    ]


def packed_tokens(batch):
    prompts = {tuple(each.sample.prompt_ids) for each in batch}
    return sum(map(len, prompts)) + sum(len(each.sample.response_ids) for each in batch)


@given(shapes, st.integers(1, 5), st.integers(80, 400), st.booleans())
def test_ranks_get_equally_many_micro_batches_within_the_budget(shape, ranks, budget, packed):
    episodes = episodes_of(make_groups(shape))
    plan = plan_micro_batches(episodes, ranks, budget, packed)
    assert len(plan) == ranks
    assert len(plan[0]) >= 1
    batches = [batch for together in zip(*plan, strict=True) for batch in together]
    assert [id(each) for batch in batches for each in batch] == list(map(id, episodes))
    for batch in filter(None, batches):
        padded = len(batch) * max(each.sample.length for each in batch)
        assert (packed_tokens(batch) if packed else padded) <= budget


def test_ranks_are_balanced_by_tokens_not_by_samples():
    episodes = episodes_of(make_groups([(1, [100] * 4), (1, [10] * 40)]))
    [first], [second] = plan_micro_batches(episodes, 2, 10_000)
    assert (packed_tokens(first), packed_tokens(second)) == (401, 401)


@given(st.lists(st.integers(0, 20), min_size=1, max_size=8), st.integers(0, 50))
def test_new_requests_even_out_the_samplers_loads_in_order(loads, count):
    places = share_out(loads, count)
    assert len(places) == count and places == sorted(places)
    after = [load + places.count(index) for index, load in enumerate(loads)]
    assert all(after[index] <= min(after) + 1 for index in places)


def test_seeds_differ_by_run_step_prompt_and_sample():
    places = [(0, "step 1", 0), (1, "step 1", 0), (0, "step 2", 0), (0, "step 1", 1)]
    assert len({seed for place in places for seed in sample_seeds(*place, 3)}) == 12


@given(shapes.filter(bool), st.integers(1, 8))
def test_each_update_has_whole_groups_and_its_own_denominator(shape, count):
    groups = make_groups(shape)
    updates = split_into_updates(groups, Config().replace({"train.updates_per_step": count}))
    assert len(updates) == min(count, len(groups))
    assert sum(len({each.sample.prompt_ids[0] for each in update}) for update in updates) == len(groups)
    for update in updates:
        assert abs(sum(each.weight * each.mask.sum() for each in update) - 1) < 1e-9


def test_a_zero_advantage_is_skipped_only_where_that_is_exact():
    episodes = episodes_of(make_groups([(3, [2, 2, 2])]))
    episodes[1].advantages[0] = 1
    assert len(worth_training(episodes, AlgorithmConfig())) == 1
    assert len(worth_training(episodes, AlgorithmConfig(kl_coef=0.1, kl_in="reward"))) == 1
    assert len(worth_training(episodes, AlgorithmConfig(kl_coef=0.1))) == 3
    assert len(worth_training(episodes, AlgorithmConfig(entropy_coef=0.1))) == 3


tokens = st.lists(st.integers(0, 2), max_size=4)


@given(st.integers(1, 12), st.lists(st.tuples(tokens, tokens), min_size=1, max_size=8))
def test_a_packed_row_holds_each_sequence_at_its_own_positions(shared, pairs):
    prompts = [[7] * shared + prompt for prompt, _ in pairs]
    packing = Packing(prompts)
    for prompt, segment, (_, response) in zip(prompts, packing.prompts, pairs, strict=True):
        places = packing.places(packing.extend(segment, response))
        assert [packing.tokens[place] for place in places] == prompt + response
        assert [packing.positions[place] for place in places] == list(range(len(places)))


def test_what_sequences_share_is_held_once():
    packing = Packing([[7] * 10 + [1], [7] * 10 + [1], [7] * 10 + [2, 2]])
    for segment in packing.prompts:
        packing.extend(segment, [5, 5, 5])
    assert len(packing.tokens) == 10 + 1 + 2 + 2 * 3
