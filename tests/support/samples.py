"""Runs whose samples a test has written by hand."""

from rltui_engine.runs.logprobs import to_marks
from rltui_engine.runs.samples import StoredGroup, StoredResponse, write_samples
from rltui_engine.samples import ToolCall, Turn
from tests.support.runs import append, finished, make_run, started, step


def response(text, right=False, form=None, **fields):
    parts = {"exact": float(right)} | ({} if form is None else {"format": float(form)})
    return StoredResponse(text, **{"reward": sum(parts.values()), "rewards": parts, "tokens": 3} | fields)


def agents_episode():
    turns = [
        Turn("assistant", "Let me see.", 9, (ToolCall("add", {"a": 1, "b": "x"}),)),
        Turn("tool", "b is no number\x1b[2J", name="add", is_error=True),
        Turn("assistant", "2", 2),
    ]
    tokens = [
        ("Let", -3),
        (" me", -1),
        (" see.\n", -0.3),
        ("add(1, x)", 0),
        ("<tool>No.", None),
        ("2", 0),
        ("", 0),
    ]
    marks = {"logprobs": to_marks(tokens), "transcript": "".join(text for text, _ in tokens)}
    return response(
        "2", True, turns=turns, opening="Use the tool.", ending="max_turns", advantage=0.5, **marks
    )


def group(row, *responses, source="sums", question=None):
    question = question or f"What is {row} + {row}?"
    return StoredGroup(f"<user>{question}<model>", str(2 * row), list(responses), question, 0, source, row)


def run_with(name, steps=(), evals=()):
    """Each of the two maps a step to its groups."""
    steps, evals = dict(steps), dict(evals)
    last = max([*steps, *evals])
    folder = make_run(name, started(total=last))
    for number in sorted({*steps, *evals}):
        for each in (*steps.get(number, ()), *evals.get(number, ())):
            each.step = number
        if number in steps:
            path = write_samples(folder, number, steps[number])
            append(folder, {"type": "samples", "time": 0, "step": number, "path": path}, step(number))
        if number in evals:
            path = write_samples(folder, number, evals[number], is_eval=True)
            reward = sum(each.mean for each in evals[number]) / len(evals[number])
            append(folder, step(number, reward) | {"type": "eval", "samples": path})
    append(folder, finished(step=last))
    return folder


def varied_run(name="r"):
    """Between its evals, row 1 is gained, 2 is lost, 3 earns only the format, and 4 stays solved."""
    failed = response("eight", reward=None, rewards={"exact": None}, problem="exact raised KeyError")
    steps = {
        1: [group(1, response("3"), response("2", True)), group(2, response("Ünknown, so", truncated=True))],
        2: [group(1, response("2", True), source="other"), group(4, failed, response("8", True))],
        10: [group(1, response("2", True, notes={"judge/reply": 'Well "argued"\nindeed'}))],
    }
    before = [("one", 0, 0), ("4", 1, 1), ("five", 0, 0), ("8", 1, 1)]
    after = [("2", 1, 1), ("22", 0, 0), ("<answer>7</answer>", 0, 1), ("8", 1, 1)]
    evals = {
        number: [group(row, response(*each)) for row, each in enumerate(responses, 1)]
        for number, responses in ((0, before), (10, after))
    }
    return run_with(name, steps, evals)
