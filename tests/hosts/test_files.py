"""Which files travel, how the host keeps them, and what is said of those that don't."""

import glob
import hashlib
import os
import random
import shlex
import shutil

import pytest

from rltui.hosts import packing, store
from rltui.hosts.base import LinkLost
from rltui.hosts.connection import Connection
from rltui.hosts.sending import CHUNK_BYTES, send_files
from rltui.hosts.service import PathCalls
from rltui.hosts.store import FileStore
from rltui.hosts.unpacking import unpack
from rltui_engine.config.loading import Draft, load_config
from rltui_engine.findings import Refusal


@pytest.fixture
def project(tmp_path, monkeypatch):
    """project(files) writes them into the working folder, which is in the user's home."""
    folder = tmp_path / "ada" / """it's "mine" $(touch mark)"""
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder)

    def write(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    return write


def values_of(*overrides):
    draft = Draft().with_overrides(overrides)
    assert not draft.findings
    return draft.values


def stored(files, content):
    content_hash = hashlib.sha256(content).hexdigest()
    assert files.put(content_hash, 0, content, is_last=True)
    return content_hash


def test_only_named_files_and_a_rewards_own_imports_travel(project):
    travelling = {
        "train.csv": "",
        "parts/a.jsonl": "",
        "parts/deep/b.jsonl": "",
        "chat.jinja": "",
        "reward.py": "import json, helpers\ndef score():\n    from checks.strict import same",
        "helpers.py": "import reward",
        "checks/__init__.py": "from . import loose",
        "checks/loose.py": "this is not Python",
        "checks/strict.py": "from .digits import *\nfrom .. import private",
        "checks/digits.py": "",
    }
    staying = ["private.py", ".env", "parts/notes.md", "checks/unused.py", "model/config.json", "all/id_rsa"]
    folder = project(travelling | dict.fromkeys(staying, ""))
    values = values_of(
        "data.train=[train.csv, parts/**/*.jsonl, builtin:arithmetic, hf://datasets/a/b/c.csv]",
        "data.eval=[all/*, parts]",
        "model.chat_template=chat.jinja",
        "model.name=./model",
        "reward.functions=math,reward.py:score",
        f"checkpoint.dir={folder}/private.py",
        f"data.system_prompt={folder}/.env",
    )
    sent = {path for entry in packing.pack(values, "box").items for path in entry.files}
    assert sent == {str(folder / name) for name in travelling}


def test_tools_and_an_environment_travel_with_their_imports(project, home):
    files = {
        "tools.py": "import index",
        "index.py": "",
        "games/maze.py": "from . import walls",
        "games/walls.py": "",
    }
    folder = project(files | {"games/chess.py": ""})
    values = values_of("environment.tools=tools.py:look,json:loads", "environment.factory=games.maze:Maze")
    manifest, kept = packing.pack(values, "box"), FileStore()
    assert {path for entry in manifest.items for path in entry.files} == {
        str(folder / name) for name in files
    }
    for text in files.values():
        stored(kept, text.encode())
    placed, _ = unpack(manifest, values, kept)
    for here, there in zip(values.values(), placed.values(), strict=True):
        assert here != there
    assert placed["environment.tools"][1] == "json:loads"
    assert placed["environment.factory"].endswith("/games/maze.py:Maze")
    assert os.path.isfile(placed["environment.factory"].replace("maze.py:Maze", "walls.py"))


def test_what_stays_must_be_on_the_host(project, home, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "LIMIT_BYTES", 5)
    folder = project({"big.csv": "123456", "model/config.json": "{}"})
    values = values_of(
        "data.train=big.csv", "data.eval=bog.csv", "model.name=./model", "checkpoint.dir=saved"
    )
    manifest = packing.pack(values, "box")
    their_folder = tmp_path / "theirs" / folder.name
    shutil.move(folder.parent, tmp_path / "out of sight")
    monkeypatch.setenv("HOME", str(their_folder.parent))

    placed, findings = unpack(manifest, values, FileStore())
    assert {(each.severity, each.code) for each in findings} == {("error", "not-on-host")}
    big, absent, model = (finding.message for finding in findings)
    assert (
        "256 MiB that rltui sends" in big and f"box has no {their_folder}/big.csv" in big and "rsync" in big
    )
    assert "Did you mean big.csv?" in absent
    assert "Model folders are not sent" in model
    assert shlex.split(model.split("`")[1]) == [
        "rsync",
        "-rLR",
        f"{folder.parent}/./{folder.name}/model",
        "box:",
    ]
    assert placed["checkpoint.dir"] == f"{their_folder}/saved"

    shutil.move(tmp_path / "out of sight", their_folder.parent)
    (their_folder / "bog.csv").touch()
    placed, findings = unpack(manifest, values, FileStore())
    assert [each.code for each in findings] == ["used-on-host"]
    assert (placed["data.train"], placed["model.name"]) == (
        [f"{their_folder}/big.csv"],
        f"{their_folder}/model",
    )
    (their_folder / "big.csv").write_text("123")
    assert [each.code for each in unpack(manifest, values, FileStore())[1]] == ["differs-on-host"]


def test_content_that_belies_its_hash_is_dropped(home):
    files, content_hash = FileStore(), hashlib.sha256(b"right").hexdigest()
    assert not files.put(content_hash, 0, b"wrong", is_last=True)
    assert files.wanted([content_hash]) == {content_hash: 0}
    with pytest.raises(Refusal):
        files.put("../runs", 0, b"", is_last=True)


def test_an_answer_names_the_originals_of_bundled_files(tmp_path, monkeypatch):
    monkeypatch.setenv("RLTUI_HOME", str(tmp_path / "[odd]"))
    files = FileStore()
    bundle = files.bundle({"/data/rows.csv": stored(files, b"rows")})
    others = [3, None, f"/elsewhere/sent/{os.path.basename(bundle)}/rows.csv"]
    answer = {"message": f"{bundle}/data/rows.csv is odd", "data": (f"{glob.escape(bundle)}/data/*", *others)}
    assert files.with_original_paths(answer) == {
        "message": "/data/rows.csv is odd",
        "data": ["/data/*", *others],
    }


def test_tidying_keeps_what_runs_name_and_what_is_recent(home, monkeypatch):
    files = FileStore()
    hashes = [stored(files, content) for content in (b"named", b"unused")]
    named, unused = (files.bundle({"/data/rows.csv": each}) for each in hashes)
    (home / "runs/old").mkdir(parents=True)
    (home / "runs/old/requested.yaml").write_text(f"data: {{train: {named}/data/rows.csv}}")
    files.tidy()
    assert os.path.exists(unused)
    monkeypatch.setattr(store, "UNUSED_SECONDS", -10)
    files.tidy()
    assert os.path.exists(f"{named}/data/rows.csv") and not os.path.exists(unused)
    assert list(files.wanted(hashes)) == hashes[1:]


@pytest.mark.slow
def test_nothing_is_sent_twice_even_across_a_dropped_link(sshd, project, monkeypatch):
    content = random.Random(0).randbytes(3 * CHUNK_BYTES)
    folder = project({"empty.csv": ""})
    (folder / "a.parquet").write_bytes(content)
    connection, offsets = Connection("box"), []
    call = connection.call

    def watched(method, *arguments):
        result = call(method, *arguments)
        if method is PathCalls.put:
            offsets.append(arguments[1] // CHUNK_BYTES)
            if offsets == [0, 1]:
                [client] = sshd.clients()
                client.kill()
                while True:  # until the loss is noticed
                    connection.raise_unseen_loss()
        return result

    monkeypatch.setattr(connection, "call", watched)
    with pytest.raises(LinkLost):
        send_files(connection, values_of("data.train=a.parquet"))
    send_files(connection, values_of("data.train=a.parquet"))
    (folder / "a.parquet").rename(folder / "b.parquet")
    send_files(connection, values_of("data.train=b.parquet", "data.eval=empty.csv"))
    connection.close()
    assert offsets == [0, 1, 2, 3, 0]
    assert sorted(path.read_bytes() for path in (sshd.rltui_home / "sent/blobs").iterdir()) == [b"", content]


@pytest.mark.slow
def test_a_remote_check_reads_the_copies_and_speaks_of_the_originals(connect, project, tiny_config, tmp_path):
    from rltui_engine.preflight.check import evaluate

    folder = project(
        {
            "part-1.csv": "prompt,answer\n1+1,2\n",
            "part-2.csv": "prompt,answer\n1+2,3\n2+2,4\n",
            "chat.jinja": "Q: {{ messages[-1].content }}",
            "helpers.py": "def length(text):\n    return len(text)",
            "grading/score.py": "from .text import size\ndef sized(response, by): return size(response) * by",
            "grading/text.py": "size = len",
            "reward.py": "from helpers import length\ndef score(response):\n    return length(response)",
        }
    )
    host = connect()

    def checked(*overrides):
        own = ["data.train=part-*.csv", "model.chat_template=chat.jinja"]
        own += ["reward.functions=[reward.py:score, {function: grading.score:sized, args: {by: 2}}]"]
        draft = load_config(str(tiny_config), [*own, *overrides])
        return evaluate(draft, host.facts(draft)).to_json()

    report = checked()
    assert report["ok"], report["findings"]
    assert report["data"]["rows"] == 3
    assert {row["prompt"] for row in report["data"]["preview"]} == {"Q: 1+1", "Q: 1+2", "Q: 2+2"}
    assert report["config"]["data"]["train"] == [f"{folder}/part-*.csv"]

    project({"helpers.py": "def length(text):\n    raise KeyError('edited')"})
    [problem] = [each["message"] for each in checked()["findings"] if each["severity"] == "error"]
    assert "edited" in problem and "/sent/" not in problem

    errors = [each for each in checked("model.name=./none")["findings"] if "model.name" in each["keys"]]
    assert [each["code"] for each in errors] == ["not-on-host"]
    assert not list(tmp_path.rglob("mark"))


def test_a_resume_sends_the_originals_that_are_still_here_and_leaves_the_other_copies(project):
    folder, bundle = project({"a.csv": "", "reward.py": ""}), f"/far/sent/{'0' * 32}"
    stored = {
        "data.train": [f"{bundle}{folder}/a.csv", f"{bundle}{folder}/gone.csv", "builtin:arithmetic"],
        "data.eval": [f"{bundle}{folder}/gone.csv", f"{folder}/a.csv"],
        "reward.functions": [
            f"{bundle}{folder}/reward.py:score",
            {"function": f"{bundle}{folder}/reward.py:f"},
        ],
    }
    assert packing.sent_before(stored, "box") == {
        "data.train": [f"{folder}/a.csv", *stored["data.train"][1:]],
        "reward.functions": [f"{folder}/reward.py:score", {"function": f"{folder}/reward.py:f"}],
    }
