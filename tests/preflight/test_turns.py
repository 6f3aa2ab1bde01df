"""What the check says of an environment's prompts, template and limits."""

import pytest

from rltui_engine.data.probe import probe_data
from rltui_engine.data.turns_probe import Offer
from tests.support.checking import codes, report_for
from tests.support.data import byte_tokenizer, config_with, write_jsonl
from tests.support.dialogues import TEMPLATES, TOOLS, schema

ROWS = [{"prompt": "Add them."}]


@pytest.fixture
def probe(tmp_path, monkeypatch):
    def probe(template=TEMPLATES["hermes"], rows=ROWS, offer=Offer(TOOLS), **settings):  # noqa: B008
        monkeypatch.setattr(
            "rltui_engine.data.probe.load_tokenizer", lambda _: byte_tokenizer(tmp_path, template)
        )
        values = {"environment__tools": ["tools.py:add"], "data__max_prompt_tokens": 1024} | settings
        file = write_jsonl(tmp_path / "rows.jsonl", rows)
        return probe_data(config_with(model__name="tiny", data__train=[file], **values), offer=offer)

    return probe


def found(facts):
    return [finding.code for finding in facts.findings]


def test_the_prompt_is_shown_and_measured_with_the_schemas_and_a_call_is_read_back(probe):
    facts = probe()
    assert '"name": "echo"' in facts.preview[0]["prompt"] and facts.longest > 400
    assert (facts.turns.tools, facts.turns.tool_format, found(facts)) == (["add", "echo"], "hermes", [])
    assert facts.turns.example.startswith("<tool_call>") and "made-up result" in facts.turns.example


def test_a_rows_tools_reach_the_template_only_with_an_environment(probe):
    rows = [{"prompt": "Add them.", "tools": [schema("hammer", nail="string")]}]
    facts = probe(rows=rows)
    assert "hammer" in facts.preview[0]["prompt"] and found(facts) == ["tool-missing"]
    facts = probe(rows=rows, environment__tools=[])
    assert "hammer" not in facts.preview[0]["prompt"] and found(facts) == ["column-unseen"]
    [finding] = probe(rows=[*ROWS, {"prompt": "And these.", "tools": "hammer"}]).findings
    assert finding.code == "tools-column-invalid" and "line 2" in finding.message


def test_a_template_that_drops_results_is_refused_and_the_fix_passes(probe):
    lossy = TEMPLATES["hermes"].replace("in messages", "in messages if message.role != 'tool'")
    facts = probe(lossy)
    report = report_for("environment.tools=tools.py:add", data=facts, findings=facts.findings)
    assert (codes(report, "error"), report.fix) == (
        ["chat-template-no-turns"],
        ["environment.tool_format=simple"],
    )
    assert found(probe(lossy, environment__tool_format="simple")) == []
    assert found(probe(None)) == ["chat-template-missing"]


def test_an_environment_with_no_tools_needs_no_format_and_may_repeat_its_prompt(probe):
    unknown_format = TEMPLATES["hermes"].replace("<tool_call>", "[CALL]")
    game = {"environment__tools": [], "environment__factory": "game.py:Game"}
    facts = probe(unknown_format, ROWS * 9, Offer(responds=True, opening=" Go."), **game)
    assert "Add them. Go." in facts.preview[0]["prompt"] and found(facts) == []


@pytest.mark.parametrize(
    ("overrides", "opening", "wanted"),
    [
        ("", 0, []),
        ("environment.max_turns=1", 0, [("warning", "no-second-turn")]),
        ("rollout.max_response_tokens=40", 0, [("warning", "no-second-turn")]),
        ("environment.max_tool_tokens=512", 0, [("note", "result-fills-episode")]),
        ("", 600, [("warning", "opening-too-long")]),
        ("", 900, [("error", "opening-too-long")]),
    ],
)
def test_limits_that_leave_no_room_are_named(probe, overrides, opening, wanted):
    base = "environment.factory=game.py:Game environment.max_tool_tokens=32 data.max_prompt_tokens=1024"
    report = report_for(f"{base} {overrides}", data=probe(offer=Offer(TOOLS, opening="x" * opening)))
    assert [(finding.severity, finding.code) for finding in report.findings][:1] == wanted
    assert report.ok or report.fix[0].startswith("data.max_prompt_tokens=")
