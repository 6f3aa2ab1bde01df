import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rltui_engine.config.loading import load_config
from rltui_engine.findings import Refusal
from rltui_engine.launch.lifecycle import Launch, launch, remove, request_stop, resume, start_job
from rltui_engine.records import decode, encode
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import all_runs, find_run
from rltui_engine.runs.info import InferenceJob
from rltui_engine.runs.listing import list_runs
from tests.support.runs import finished, make_run, save_checkpoint, started, wait_until

pytestmark = [pytest.mark.usefixtures("own_home", "scripted"), pytest.mark.slow]  # most start a process


def quickstart(*overrides):
    return load_config("quickstart", overrides)


def stop(name):
    request_stop(name)
    wait_until(lambda: not find_run(name).is_live())


def checkpointed(step, status="stopped", overrides=()):
    folder = make_run("r", started(), finished(status, step), overrides=overrides)
    save_checkpoint(CheckpointStore(folder, folder.config()), step)
    return folder


def contents(folder):
    return {
        path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file() and path != folder.lock
    }


def test_a_launch_is_live_at_once_in_a_session_of_its_own_and_can_be_stopped_at_once():
    launched = launch(quickstart("train.lr=1e-3"))
    [run], folder = list_runs(), find_run("last")
    assert (run.status, run.name) == ("running", launched.name) and run.name.startswith("quickstart-")
    assert os.getsid(run.pid) == run.pid
    stop("quick")
    assert list_runs()[0].status == "stopped"
    assert (folder.requested().config.cluster.workers, folder.config().cluster.workers) == ("auto", 2)
    assert folder.info().format == 1 and {"rltui", "torch", "ray"} <= folder.info().versions.keys()
    assert decode(encode(launched), Launch) == launched


def test_a_refused_config_leaves_no_run():
    with pytest.raises(Refusal, match=r"train\.lr"):
        launch(quickstart("train.lr=fast"))
    assert not list(all_runs())


@pytest.mark.parametrize(
    "name", ["", "last", "../up", "a/b", ".hidden", "-rf", "a b", "host:a", "a\n", "x" * 300]
)
def test_names_that_could_mislead_are_refused(name):
    with pytest.raises(Refusal) as refusal:
        launch(quickstart(), name)
    assert refusal.value.findings[0].code == "bad-run-name"


def outcomes(*calls):
    with ThreadPoolExecutor() as pool:
        return [future.exception() or future.result() for future in [pool.submit(call) for call in calls]]


def test_racing_launches_never_share_or_replace_a_folder(home):
    named = outcomes(*[lambda: launch(quickstart(), "same")] * 3)
    assert sorted(type(each).__name__ for each in named) == ["Launch", "Refusal", "Refusal"]
    assert len({each.name for each in outcomes(*[lambda: launch(quickstart())] * 2)}) == 2
    assert len(os.listdir(home / "runs")) == 3


def test_a_repeated_launch_id_starts_nothing_more():
    first, second = outcomes(*[lambda: launch(quickstart(), launch_id="x")] * 2)
    assert first == second and len(list_runs()) == 1
    stop(first.name)
    again = resume(first.name, launch_id="y")
    assert resume(first.name, launch_id="y") == again != first


def test_a_run_cant_be_resumed_twice_or_removed_while_live():
    checkpointed(3)
    assert sorted(type(each).__name__ for each in outcomes(*[lambda: resume("r")] * 2)) == [
        "Launch",
        "Refusal",
    ]
    for refused in (resume, remove):
        with pytest.raises(Refusal, match="is running"):
            refused("r")


def test_resume_keeps_overrides_and_gpus_and_resolves_autos_afresh(scripted):
    launch(quickstart("seed=4"), "r", gpus="2,3")
    stop("r")
    folder, scripted.workers = find_run("r"), 1
    size = folder.events_size()
    (folder.path / "gpus").unlink()
    again = resume("r", ["train.epochs=3"])
    stop("r")
    config = folder.config()
    assert (config.seed, config.train.steps, config.train.epochs, config.cluster.workers) == (4, None, 3, 1)
    assert again.offset == size and (folder.path / "gpus").read_text() == "2,3"
    assert [finding.code for finding in again.findings] == ["starting-over", "same-gpus"]


@pytest.mark.parametrize(
    "override",
    [
        "model.name=other/model",
        "model.revision=v2",
        "model.lora_rank=4",
        "model.lora_alpha=1",
        "algorithm.advantage=gae",
    ],
)
def test_what_contradicts_the_checkpoint_is_refused_and_changes_nothing(override):
    folder = checkpointed(3, overrides=["model.lora_rank=8"])
    before = contents(folder)
    with pytest.raises(Refusal) as refusal:
        resume("r", [override])
    [finding] = refusal.value.findings
    assert (finding.code, finding.keys) == ("contradicts-checkpoint", (override.partition("=")[0],))
    assert contents(folder) == before


def test_harmless_changes_pass_and_a_new_order_of_data_is_noted():
    checkpointed(3, overrides=["model.lora_rank=8"])
    changes = [
        "model.lora_alpha=16",
        "model.dtype=fp32",
        "algorithm.advantage=rloo",
        "train.lr=1e-6",
        "seed=1",
    ]
    assert [finding.code for finding in resume("r", changes).findings] == ["data-order-changed"]


def test_with_no_checkpoint_anything_may_change():
    make_run("r", started(), finished("failed"))
    resume("r", ["model.lora_rank=8"])
    assert find_run("r").config().model.lora_rank == 8


def test_a_completed_run_needs_more_steps():
    checkpointed(20, "completed")
    for overrides in ([], ["train.steps=10"]):
        with pytest.raises(Refusal, match="above 20") as refusal:
            resume("r", overrides)
    assert resume("r", refusal.value.fix).name == "r"


def test_a_run_cut_off_in_its_last_eval_can_be_finished():
    checkpointed(20, "failed")
    assert resume("r").name == "r"


def test_a_driver_that_has_said_finished_is_waited_for():
    lock = checkpointed(3).hold_lock()
    threading.Timer(0.1, lock.close).start()
    assert resume("r").name == "r"


def test_a_stale_pid_is_never_signalled(monkeypatch):
    folder = make_run("r")
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("signalled"))
    folder.lock.write_text(json.dumps({"pid": os.getpid(), "host": os.uname().nodename}))
    request_stop("r")
    with folder.hold_lock() as lock:
        lock.write(json.dumps({"pid": os.getpid(), "host": "node-7"}).encode())
        with pytest.raises(Refusal, match="rltui stop node-7:r"):
            request_stop("r")


def test_remove_follows_no_link_out_of_the_run(home, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").write_text("x")
    (make_run("r").path / "checkpoints").symlink_to(outside)
    (home / "runs" / "linked").symlink_to(outside)
    for text in ("..", "../..", str(outside), ""):
        with pytest.raises(Refusal, match="No run is called"):
            remove(text)
    remove("r")
    remove("linked")
    assert os.listdir(home / "runs") == [] and (outside / "precious").exists()


def test_runs_are_found_by_name_prefix_or_last():
    for name in ("math", "math-2", "gsm8k"):
        make_run(name)
    assert [find_run(text).name for text in ("math", "math-", "g", "last")] == [
        "math",
        "math-2",
        "gsm8k",
        "gsm8k",
    ]
    with pytest.raises(Refusal, match="math, math-2"):
        find_run("ma")
    with pytest.raises(Refusal, match="Did you mean gsm8k"):
        find_run("gsm9k")


def test_a_newer_format_is_refused_but_listed_and_removable():
    (make_run("r").path / "run.json").write_text('{"format": 2}')
    with pytest.raises(Refusal, match="Upgrade rltui"):
        resume("r")
    assert list_runs()[0].status == "unreadable"
    remove("r")


def test_a_job_is_not_a_run():
    config = quickstart("model.name=/a/model").config
    folder = start_job(config, InferenceJob(3))
    request_stop(folder)
    wait_until(lambda: not folder.is_live())
    assert folder.info().job == InferenceJob(3) and folder.config() == config
    assert list_runs() == []


def store_of(name):
    return CheckpointStore(find_run(name), find_run(name).config())


@pytest.mark.parametrize("how", ["checkpoint.dir", "link", "first release"])
def test_a_copy_and_its_original_neither_prune_nor_list_each_others_checkpoints(how, tmp_path):
    shared = [] if how == "link" else [f"checkpoint.dir={tmp_path}/disk"]
    folder = make_run("r", started(), finished("stopped", 3), overrides=shared)
    if how == "link":
        (tmp_path / "disk").mkdir()
        (folder.path / "checkpoints").symlink_to(tmp_path / "disk")
    if how == "first release":
        (folder.path / "run.json").write_text(encode(folder.info()).replace('"inode"', '"unknown"'))
    save_checkpoint(store_of("r"), 3)
    shutil.copytree(folder.path, folder.path.with_name("copy"), symlinks=True)
    save_checkpoint(store_of("r"), 4)

    assert [finding.code for finding in resume("copy").findings] == ["run-copied"]
    assert store_of("copy").steps() == [3] and find_run("copy").info().id != folder.info().id
    save_checkpoint(store_of("r"), 5)
    assert store_of("copy").at(3).state.position == 12
    for step in (6, 7):
        save_checkpoint(store_of("copy"), step)
    assert (store_of("r").steps(), store_of("copy").steps()) == ([4, 5], [6, 7])


def test_a_renamed_run_keeps_its_checkpoints_and_a_copy_under_its_old_name_does_not_take_them(tmp_path):
    folder = checkpointed(3, overrides=[f"checkpoint.dir={tmp_path}/disk", "checkpoint.keep=1"])
    root = store_of("r").root
    shutil.copytree(folder.path.rename(folder.path.with_name("moved")), folder.path)
    resume("r")
    save_checkpoint(store_of("r"), 4)
    assert resume("moved").findings == []
    assert (store_of("moved").root, store_of("moved").steps()) == (root, [3])
