import json
import shutil
import sys

import pytest

from rltui_engine.findings import Refusal
from rltui_engine.launch import exporting
from rltui_engine.launch.lifecycle import export, remove
from rltui_engine.launch.subject import find_subject
from rltui_engine.runs.checkpoints import CheckpointStore
from tests.support.runs import make_run, save_checkpoint

pytestmark = pytest.mark.usefixtures("own_home")


def new_store(*overrides):
    folder = make_run("r", overrides=overrides)
    return CheckpointStore(folder, folder.config())


def test_only_the_newest_are_kept_with_their_state():
    store = new_store()
    for step in (9, 10, 11):
        save_checkpoint(store, step)
    assert sorted(path.name for path in store.root.iterdir()) == ["step-000010", "step-000011"]
    assert (store.newest_whole().step, store.at(10).state.position) == (11, 40)
    with pytest.raises(Refusal, match=r"no checkpoint at step 9.*10, 11"):
        store.at(9)


def test_all_may_be_kept():
    store = new_store("checkpoint.keep=all")
    for step in range(1, 6):
        save_checkpoint(store, step)
    assert store.steps() == [1, 2, 3, 4, 5]


def test_a_half_written_checkpoint_is_never_found_and_later_cleared():
    store = new_store("checkpoint.keep=1")
    save_checkpoint(store, 1)
    (store.begin(2) / "shard").write_bytes(b"half")
    assert store.newest_whole().step == 1
    save_checkpoint(store, 3)
    assert [path.name for path in store.root.iterdir()] == ["step-000003"]


def test_the_old_checkpoint_stays_if_the_new_one_cant_be_made_durable(monkeypatch):
    store = new_store("checkpoint.keep=1")
    save_checkpoint(store, 1)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        save_checkpoint(store, 2)
    assert [path.name for path in store.root.iterdir()] == ["step-000001"]


DAMAGE = {
    "has 50 bytes of 100": lambda path: (path / "policy/shard").write_bytes(b"\2" * 50),
    "has changed": lambda path: (path / "policy/shard").write_bytes(b"\2" * 99 + b"\3"),
    "shard is missing": lambda path: shutil.rmtree(path / "policy"),
    "manifest.json is missing": lambda path: (path / "manifest.json").unlink(),
    "garbled": lambda path: (path / "manifest.json").write_text("[1"),
}


@pytest.mark.parametrize("said", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over_and_never_counts_as_kept(said):
    store = new_store()
    save_checkpoint(store, 1)
    damaged = save_checkpoint(store, 2).path
    DAMAGE[said](damaged)
    assert store.newest_whole().step == 1
    assert list(store.damage) == [damaged] and said in store.damage[damaged]
    with pytest.raises(Refusal, match="step 2 is damaged"):
        export("r", str(damaged.parents[3] / "out"))
    save_checkpoint(store, 3)
    assert store.steps() == [1, 3]


def test_a_damaged_step_can_be_saved_again():
    store = new_store()
    DAMAGE["garbled"](save_checkpoint(store, 2).path)
    assert store.newest_whole() is None
    save_checkpoint(store, 2)
    save_checkpoint(store, 3)
    assert store.at(2).step == 2


def test_a_newer_format_is_refused_not_passed_over():
    store = new_store()
    manifest = save_checkpoint(store, 1).path / "manifest.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(Refusal, match="newer rltui"):
        store.newest_whole()


def test_a_new_run_does_not_inherit_a_namesakes_checkpoints_in_a_shared_folder(tmp_path):
    old = save_checkpoint(new_store(f"checkpoint.dir={tmp_path}/shared"), 5)
    remove("r")
    assert old.path.is_dir()
    assert new_store(f"checkpoint.dir={tmp_path}/shared").newest_whole() is None


def test_checkpoints_are_still_found_after_checkpoint_dir_changes(tmp_path):
    folder = make_run("r", overrides=[f"checkpoint.dir={tmp_path}/small"])
    save_checkpoint(CheckpointStore(folder, folder.config()), 5)
    moved = CheckpointStore(folder, folder.config().replace({"checkpoint.dir": f"{tmp_path}/large"}))
    assert moved.newest_whole().step == 5
    assert save_checkpoint(moved, 6).path.is_relative_to(tmp_path / "large")


def test_export_refuses_before_loading_anything(tmp_path):
    store = new_store()
    with pytest.raises(Refusal, match="has no checkpoint"):
        export("r", str(tmp_path / "out"))
    save_checkpoint(store, 1)
    with pytest.raises(Refusal, match="no adapter"):
        export("r", str(tmp_path / "out"), adapter=True)
    with pytest.raises(Refusal, match="not an empty folder"):
        export("r", str(tmp_path))


def test_the_checkpoint_of_an_eval_or_a_generation_is_pruned_only_afterwards():
    store = new_store("checkpoint.keep=1")
    save_checkpoint(store, 1)
    with find_subject("r", []).job(None) as job:
        for step in (2, 3):
            save_checkpoint(store, step)
        assert (job.step, store.steps()) == (1, [1, 3])
    save_checkpoint(store, 4)
    assert store.steps() == [4]


def test_a_checkpoint_outlasts_a_save_during_its_export(tmp_path, monkeypatch):
    store = new_store("checkpoint.keep=1")
    save_checkpoint(store, 1)
    convert = exporting._convert
    monkeypatch.setattr(
        exporting, "EXPORT_COMMAND", [sys.executable, "-c", "import os, sys; os.stat(sys.argv[2])"]
    )
    monkeypatch.setattr(exporting, "_convert", lambda *args: (save_checkpoint(store, 2), convert(*args)))
    export("r", str(tmp_path / "out"))
    assert store.steps() == [1, 2]


def test_a_users_folder_among_the_checkpoints_is_not_pruned():
    store = new_store("checkpoint.keep=1")
    (store.root / "step-1").mkdir(parents=True)
    save_checkpoint(store, 2)
    assert (store.root / "step-1").is_dir()
