import shlex
import sys

import pytest

from rltui.state.editing import Editing, text_for
from rltui.state.external_editor import edit_externally, editor_command
from rltui.state.form import Form
from rltui.state.saving import save_preset
from rltui_engine.config.loading import Draft, load_config
from rltui_engine.config.schema import SETTINGS
from rltui_engine.findings import Refusal


@pytest.fixture
def editing(home):
    return Editing(load_config("quickstart"))


def enter(editing, key, text):
    for length in range(1, len(text) + 1):
        editing.type(key, text[:length])
    editing.end_typing()


def rewriting(expression):
    """An editor that replaces the file's text by this expression of `text`."""
    script = f"import sys; path = sys.argv[1]; text = open(path).read(); open(path, 'w').write({expression})"
    return [sys.executable, "-S", "-c", script]


def test_a_typed_value_is_one_step_of_undo(editing):
    enter(editing, "train.lr", "4e-5")
    enter(editing, "seed", "12")
    assert editing.changes == {"seed": 12, "train.lr": 4e-5}
    assert editing.undo()
    assert editing.changes == {"train.lr": 4e-5}
    assert editing.undo()
    assert not editing.undo()
    assert editing.redo()
    assert editing.changes == {"train.lr": 4e-5}


def test_a_bad_value_stays_in_its_field_until_mended(editing):
    enter(editing, "train.lr", "fast")
    assert editing.text("train.lr") == "fast"
    assert [each.keys for each in editing.draft.findings] == [("train.lr",)]
    with pytest.raises(Refusal, match="Not saved"):
        save_preset("mine", editing.draft, editing.source)
    editing.reset("train.lr")
    assert (editing.draft.findings, editing.changes) == ([], {})


def test_cancelling_gives_back_the_value(editing):
    editing.type("seed", "5")
    editing.cancel_typing()
    assert editing.changes == {}
    assert not editing.undo()


@pytest.mark.parametrize("key", ["train.steps", "train.epochs"])
def test_resetting_either_length_restores_both(editing, key):
    enter(editing, "train.epochs", "2")
    assert editing.changes == {"train.epochs": 2}
    editing.reset(key)
    assert editing.changes == {}


def test_every_field_reads_back_as_its_value(editing):
    for config in (editing.draft.config, Draft().config):
        for key, value in config.flat().items():
            assert Draft().with_overrides([f"{key}={text_for(key, value)}"]).values[key] == value


def test_selectors_go_round(editing):
    seen = []
    for _ in range(3):
        editing.step_choice("train.gradient_checkpointing", 1)
        seen.append(editing.draft.config.train.gradient_checkpointing)
    assert seen == [True, False, "auto"]


def test_the_command_line_gives_the_same_config(editing):
    enter(editing, "data.system_prompt", "Say 'hi'; $(no) {x}")
    enter(editing, "rollout.stop", '["a, b", "\\n"]')
    words = shlex.split(" ".join(editing.command("gpu-a")))
    assert words[:5] == ["rltui", "run", "quickstart", "--host", "gpu-a"]
    assert load_config("quickstart", words[5:]).config == editing.draft.config


def test_a_preset_holds_only_the_differences(editing):
    enter(editing, "rollout.group_size", "16")
    path = save_preset("mine", editing.draft, editing.source)
    assert path.read_text() == "extends: quickstart\nrollout:\n  group_size: 16\n"


def test_saving_over_an_ancestor_makes_no_loop(editing):
    for name, key in (
        ("first", "seed"),
        ("second", "train.passes"),
        ("second", "eval.every"),
        ("first", "eval.samples"),
    ):
        enter(editing, key, "3")
        config = editing.draft.config
        save_preset(name, editing.draft, editing.source)
        editing.saved_as(name)
        assert (editing.draft.findings, editing.draft.config) == ([], config)
        assert not editing.has_unsaved_changes


@pytest.mark.parametrize("name", ["", "../up", "a b", ".hidden", "quickstart"])
def test_bad_preset_names_are_refused(editing, home, name):
    with pytest.raises(Refusal):
        save_preset(name, editing.draft, editing.source)
    assert not home.exists()


def test_external_edits_come_back_and_can_be_undone(editing):
    enter(editing, "seed", "4")
    edit_externally(editing, rewriting("text + 'train: {passes: 2}'"))
    assert editing.changes == {"seed": 4, "train.passes": 2}
    editing.undo()
    assert editing.changes == {"seed": 4}


def test_broken_yaml_is_offered_again(editing):
    edit_externally(editing, rewriting("text + 'train: {passes: 2'"))
    assert [each.code for each in editing.draft.findings] == ["config-unreadable"]
    edit_externally(editing, rewriting("text + '}'"))
    assert (editing.draft.findings, editing.changes) == ([], {"train.passes": 2})


def test_an_unknown_key_is_mended_in_its_own_file(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("extends: quickstart\nsede: 3\n")
    editing = Editing(load_config(str(file)))
    edit_externally(editing, rewriting("text.replace('sede', 'seed')"))
    assert (editing.draft.findings, editing.draft.config.seed) == ([], 3)


def test_a_missing_editor_is_named(monkeypatch):
    monkeypatch.setenv("VISUAL", "no-such-editor -w")
    with pytest.raises(Refusal, match="no-such-editor"):
        editor_command()


def test_the_form_starts_with_common_settings_and_searches_all():
    form = Form()
    assert [row for row in form.rows() if row in SETTINGS] == [
        key for key in SETTINGS if SETTINGS[key].common
    ]
    assert "seed" in form.rows(notable=["seed"])
    form.search = "micro tokens"
    assert form.rows() == ["train", "train.micro_batch_tokens"]
    form.search = "lr"
    assert form.best_match() == "train.lr"
    form.search = ""
    form.toggle_all()
    assert set(form.rows()) >= set(SETTINGS)
