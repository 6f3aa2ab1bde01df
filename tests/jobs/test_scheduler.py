"""The scheduler against random delays, ties, stops and resumes."""

from random import Random

import pytest

from rltui_engine.config.schema import Config
from rltui_engine.jobs.scheduler import MOST_DRAWS, Place, Scheduler


def scheduler_for(size, staleness, dynamic=False, steps=10, step=0, place=None):
    settings = {
        "train.prompts_per_step": size,
        "rollout.max_staleness": staleness,
        "algorithm.dynamic_sampling": dynamic,
    }
    return Scheduler(Config().replace(settings), steps, step, place or Place())


def launch(rng, scheduler, steps, is_tied):
    """Yields each step's groups, with the version that each began under. Events come in a random order."""
    began, due, clock = {}, {}, 0.0

    def admit(version):
        for position in (admitted := scheduler.admit()):
            assert position not in began
            began[position], due[position] = version, clock + rng.paretovariate(0.7)
        return admitted

    def finish():
        nonlocal clock
        position = min(due, key=due.get)
        clock = due.pop(position)
        scheduler.finish(position, is_tied(position))

    for step in steps:
        scheduler.publish(step - 1)
        while not scheduler.can_take():
            if not (due and rng.random() < 0.7):  # the samplers may be too busy to ask for more
                assert admit(step - 1) or due, "deadlock"
            if due and rng.random() < 0.8:
                finish()
        taken = scheduler.take()
        yield step, taken, {each: began[each] for each in taken.trained}, scheduler.place()
        for _ in range(rng.randrange(12)):  # samplers of their own go on while the trainer trains
            finish() if due and rng.random() < 0.7 else admit(step - 1)


def ties(seed, share):
    return lambda position: Random(f"{seed}/{position}").random() < share


def test_the_bound_holds_and_each_prompt_is_taken_once_whatever_the_delays_and_stops():
    for seed in range(500):
        rng = Random(seed)
        steps, dynamic = rng.randint(1, 25), rng.random() < 0.5
        is_tied = ties(seed, rng.choice([0, 0.5, 0.95, 1]))
        saved_step, place, used = 0, Place(), []
        while saved_step < steps:
            size, staleness = rng.randint(1, 5), rng.randint(0, 4)  # a resume may change both
            scheduler, unsaved = scheduler_for(size, staleness, dynamic, steps, saved_step, place), []
            played = launch(rng, scheduler, range(saved_step + 1, steps + 1), is_tied)
            for step, taken, versions, after in played:
                assert all(0 <= step - 1 - version <= staleness for version in versions.values()), seed
                drawn = taken.trained + taken.set_aside
                assert taken.trained and all(map(is_tied, taken.set_aside)), seed
                is_full = len(taken.trained) == size and not any(map(is_tied, taken.trained))
                if dynamic:
                    assert len(drawn) <= MOST_DRAWS * size if is_full else len(drawn) == MOST_DRAWS * size, (
                        seed
                    )
                else:
                    assert len(drawn) == len(taken.trained) == size, seed
                unsaved += drawn
                if step == steps or rng.random() < 0.4:  # a checkpoint
                    saved_step, place, used, unsaved = step, after, used + unsaved, []
                    assert sorted([*used, *place.pending]) == list(range(place.position)), seed
                if rng.random() < 0.15:  # a stop or a failure
                    break


def test_one_launch_ends_with_no_prompt_passed_over():
    for rng in map(Random, range(30)):
        *_, (_, _, _, place) = launch(rng, scheduler_for(3, rng.randint(0, 4)), range(1, 11), ties(0, 0))
        assert place == Place(30)


def test_with_no_staleness_timing_never_changes_a_step():
    def steps(seed):
        played = launch(Random(seed), scheduler_for(4, 0, True), range(1, 11), lambda each: each % 7 < 4)
        return [(taken, place) for _, taken, _, place in played]

    assert all(steps(seed) == steps(0) for seed in range(1, 10))
    assert steps(0)[0] == (([4, 5, 6, 11], [0, 1, 2, 3, 7, 8, 9, 10]), Place(12))


def test_a_slow_group_is_passed_until_it_is_due_and_then_waited_for():
    scheduler, trained = scheduler_for(2, 2), []
    for step in (1, 2, 3):
        scheduler.publish(step - 1)
        while admitted := scheduler.admit():
            for position in filter(None, admitted):  # position 0 takes long
                scheduler.finish(position, False)
        if step < 3:
            trained.append(scheduler.take().trained)
    assert trained == [[1, 2], [3, 4]]
    assert len(scheduler.ready) > 2 and not scheduler.can_take()
    scheduler.finish(0, False)
    assert scheduler.take().trained == [0, 5]


@pytest.mark.parametrize(("useful", "trained"), [({13}, [13]), (set(), [0, 1])])
def test_refills_have_a_cap_and_the_step_gets_what_there_is(useful, trained):
    played = launch(Random(0), scheduler_for(2, 0, True), [1], lambda each: each not in useful)
    [(_, taken, _, place)] = played
    assert (taken.trained, place) == (trained, Place(2 * MOST_DRAWS))
