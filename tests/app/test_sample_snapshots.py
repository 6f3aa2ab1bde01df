"""The looks of the screens of samples. After a change that is meant: pytest tests/app --snapshot-update"""

import pytest

from rltui.screens.dashboard import Dashboard
from tests.app.test_snapshots import showing
from tests.support.samples import agents_episode, group, run_with, varied_run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("size", "keys", "text"),
    [
        ((80, 24), ["v", "u", "down"], "answer 6"),
        ((120, 36), ["slash", *"arg"], "judge/reply"),
        ((80, 24), ["p"], "←→ 1 of 2"),
        ((80, 24), ["v", "d"], "│ 22 "),
    ],
    ids=["unsolved", "search", "history", "changes"],
)
def test_samples(snap_compare, make_app, host, size, keys, text):
    varied_run()

    async def before(pilot):
        await showing("completed", "3", then="answer 2")(pilot)
        for key in keys:
            await showing("", key)(pilot)
        await showing(text)(pilot)

    assert snap_compare(make_app(lambda: Dashboard(host, "r")), terminal_size=size, run_before=before)


@pytest.mark.parametrize(("keys", "text"), [("", "✗ add failed"), ("t", "∎")], ids=["turns", "tokens"])
def test_an_episode(snap_compare, make_app, host, keys, text):
    run_with("r", evals={1: [group(1, agents_episode())]})

    async def before(pilot):
        await showing("completed", "3", "v", then="answer 2")(pilot)
        await showing("", "enter", *keys, then=text)(pilot)

    assert snap_compare(make_app(lambda: Dashboard(host, "r")), terminal_size=(80, 24), run_before=before)
