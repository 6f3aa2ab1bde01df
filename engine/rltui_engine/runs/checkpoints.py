"""Where checkpoints live: published whole or not at all, verified before use, pruned only afterwards."""

from __future__ import annotations

import fcntl
import logging
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rltui_engine.config.schema import Config
from rltui_engine.files import link_file, replace_file, sync_folder
from rltui_engine.findings import refuse
from rltui_engine.records import decode, encode
from rltui_engine.runs.best import EvalRewards, best_of
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import RunInfo, Step, require_format
from rltui_engine.runs.summary import recorded_state

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST = "manifest.json"


class LoopState(msgspec.Struct):
    """What the driver needs to go on, beside the trainer's own files."""

    position: int  # in the data
    launch: int = 0  # the one that saved it, from 1; the first release didn't say
    pending: tuple[int, ...] = ()  # positions before `position` that were drawn, but not yet trained on


class _File(msgspec.Struct):
    bytes: int
    crc32: int


class _Manifest(msgspec.Struct):
    format: int
    step: int
    state: LoopState
    files: dict[str, _File]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    state: LoopState


class _Damage(Exception):
    pass


class CheckpointStore:
    """A run's checkpoints. In a `with` block, those that it opens are safe from the driver's pruning."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder, self._info, self._shared = folder, folder.info(), config.checkpoint.dir
        self.run = folder.name
        self.keep, self.keeps_best = config.checkpoint.most_kept, config.checkpoint.keep_best
        self.damage: dict[Path, str] = {}  # what is wrong with each that `newest_whole` passed over
        # What the original of a copied run has saved since is no part of the copy.
        self._last_step = recorded_state(folder).step if folder.is_copy() else None
        self._holds: ExitStack | None = None
        self.evals = EvalRewards(folder)

    def __enter__(self) -> CheckpointStore:
        self._holds = ExitStack()
        return self

    def __exit__(self, *_: object) -> None:
        if self._holds:
            self._holds.close()

    @property
    def root(self) -> Path:
        return _shared_root(self._shared, self.run, self._info) if self._shared else self._inside

    @property
    def roots(self) -> list[Path]:
        """A resume may have changed checkpoint.dir; what was saved before still counts."""
        return list(dict.fromkeys([self.root, *shared_roots(self.run, self._info), self._inside]))

    @property
    def _inside(self) -> Path:
        return self._folder.path / "checkpoints"

    def begin(self, step: int) -> Path:
        """An empty folder to save into. Nothing reads it until it is published."""
        for root in self.roots:
            for leftover in root.glob(".step-*"):
                shutil.rmtree(leftover, ignore_errors=True)
        staging = self.root / f".step-{step:06d}.partial"
        staging.mkdir(parents=True)
        return staging

    def abandon(self, staging: Path) -> None:
        """Gives back the space of a save that failed."""
        shutil.rmtree(staging, ignore_errors=True)

    def publish(self, staging: Path, step: int, state: LoopState) -> Checkpoint:
        final = self.root / f"step-{step:06d}"
        try:
            _seal(staging, step, state)
        except OSError:
            self.abandon(staging)
            raise
        replaced = _set_aside(final) if final.exists() else None
        staging.rename(final)
        sync_folder(self.root)
        if replaced:
            shutil.rmtree(replaced, ignore_errors=True)
        self.damage.pop(final, None)
        self.prune(step)
        return Checkpoint(final, step, state)

    def prune(self, step: int) -> None:
        """Deletes what is no longer wanted, now that this step is saved."""
        older = [(each, path) for each, path in self._published() if each <= step]
        whole = [(each, path) for each, path in older if path not in self.damage]
        best = self.best_step() if self.keeps_best else None
        kept = [path for index, (each, path) in enumerate(whole) if index < self.keep or each == best]
        for _, path in older:
            if path not in kept:
                try:
                    with held(path, alone=True):
                        doomed = _set_aside(path)
                    shutil.rmtree(doomed)
                except BlockingIOError:
                    log.info("%s is being read, so it stays until a later save", path)
                except OSError as problem:
                    log.warning("Could not prune %s: %s", path, problem)

    def steps(self) -> list[int]:
        return sorted({step for step, _ in self._published()})

    def bytes_in_root(self) -> int:
        """The space that pruning will give back to new checkpoints."""
        return sum(path.stat().st_size for path in self.root.rglob("*") if path.is_file())

    def newest_whole(self, *, checksums: bool = True) -> Checkpoint | None:
        """Without `checksums` it only compares sizes, which takes no time."""
        for step, path in self._published():
            try:
                return self._open(path, step, checksums)
            except _Damage as damage:
                log.info("Passing over the damaged checkpoint %s: %s", path, damage)
                self.damage[path] = str(damage)
        return None

    def best_step(self, *unsaved: int) -> int | None:
        """That of the kept checkpoint with the highest eval reward, if those steps were saved too."""
        kept = (step for step, path in self._published() if path not in self.damage)
        return best_of(self.evals.at([*kept, *unsaved]))

    def choose(self, step: Step | None) -> Checkpoint:
        """The newest by default. Never a silent stand-in: if it is damaged, the user must name another."""
        if not (steps := self.steps()):
            raise refuse(
                "no-checkpoint",
                f"{self.run} has no checkpoint. A run saves one every checkpoint.every steps, when it ends, "
                "and on `rltui stop`.",
            )
        if step != "best":
            return self.at(steps[-1] if step is None else step)
        if (best := self.best_step()) is None:
            message = (
                f"No checkpoint of {self.run} has an eval, so none is the best. That takes data.eval and "
                f"eval.every. It has checkpoints at these steps: {', '.join(map(str, steps))}."
            )
            raise refuse("no-best-checkpoint", message)
        return self.at(best)

    def at(self, step: int) -> Checkpoint:
        """Refuses a step that has no whole checkpoint."""
        path = next((path for each, path in self._published() if each == step), None)
        others = ", ".join(str(each) for each in self.steps() if each != step)
        choice = f"It has checkpoints at these steps: {others}." if others else "It has no other."
        if path is None:
            raise refuse("no-checkpoint", f"{self.run} has no checkpoint at step {step}. {choice}")
        try:
            return self._open(path, step, checksums=True)
        except _Damage as damage:
            message = f"The checkpoint of {self.run} at step {step} is damaged: {damage}. {choice}"
            raise refuse("checkpoint-damaged", message) from None

    def adopt(self, other: Checkpoint) -> None:
        """Makes another run's checkpoint the one that this run's first launch starts from."""
        staging = self.begin(other.step)
        manifest = decode((other.path / MANIFEST).read_bytes(), _Manifest)
        manifest.state.launch = 1
        try:
            shutil.copytree(other.path, staging, copy_function=link_file, dirs_exist_ok=True)
            replace_file(staging / MANIFEST, encode(manifest, indent=1))
            staging.rename(self.root / other.path.name)
        finally:
            self.abandon(staging)

    def branch_off(self, info: RunInfo) -> None:
        """Gives a copied run, under its new name and id, links to the checkpoints outside its folder."""
        is_linked = self._inside.is_symlink()
        for _, path in self._published():
            if path.parent != self._inside or is_linked:
                root = path.parent.resolve() if path.parent == self._inside else path.parent
                target = _shared_root(str(root.parent), self.run, info) / path.name
                with held(path):
                    shutil.copytree(path, target, copy_function=link_file)
        if is_linked:
            own = _shared_root(str(self._inside.resolve().parent), self.run, info)
            own.mkdir(exist_ok=True)
            self._inside.unlink()
            self._inside.symlink_to(own)

    def _open(self, path: Path, step: int, checksums: bool) -> Checkpoint:
        if self._holds:
            self._holds.enter_context(held(path))
        return _open(path, step, checksums)

    def _published(self) -> list[tuple[int, Path]]:
        """Newest first."""
        paths = (path for root in self.roots for path in root.glob("step-*"))
        found = [(int(path.name[5:]), path) for path in paths if re.fullmatch(r"step-[0-9]{6,}", path.name)]
        found = [pair for pair in found if self._last_step is None or pair[0] <= self._last_step]
        return sorted(found, key=lambda pair: -pair[0])


@contextmanager
def held(checkpoint: Path, alone: bool = False) -> Iterator[None]:
    """Keeps a checkpoint from being pruned. To hold it `alone` raises BlockingIOError if it has a reader."""
    with ExitStack() as stack:
        try:
            # NFS gives an exclusive lock only on a file that is open for writing.
            manifest = stack.enter_context((checkpoint / MANIFEST).open("r+b" if alone else "rb"))
            fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            raise
        except OSError:
            pass  # it is damaged, or its file system has no locks
        yield


def shared_roots(run: str, info: RunInfo) -> list[Path]:
    """The run's folders under every checkpoint.dir that it has had, newest first."""
    folders = (launch.checkpoint_dir for launch in reversed(info.launches))
    return [_shared_root(folder, run, info) for folder in dict.fromkeys(folders) if folder]


def _shared_root(folder: str, run: str, info: RunInfo) -> Path:
    # With its id, a new run can't pick up what a removed run of the same name left there.
    return Path(folder) / (f"{info.name}-{info.id}" if info.id else run)


def _set_aside(path: Path) -> Path:
    """Renamed before it is deleted, so that a half-deleted checkpoint is never found."""
    return path.rename(path.with_name(f".{path.name}.old"))


def _seal(staging: Path, step: int, state: LoopState) -> None:
    paths = sorted(path for path in staging.rglob("*") if path.is_file())
    with ThreadPoolExecutor() as pool:
        sums = list(pool.map(lambda path: _checksum(path, sync=True), paths))
    files = {
        str(path.relative_to(staging)): _File(path.stat().st_size, crc)
        for path, crc in zip(paths, sums, strict=True)
    }
    replace_file(staging / MANIFEST, encode(_Manifest(FORMAT, step, state, files), indent=1))
    for folder in {staging, *(path.parent for path in paths)}:
        sync_folder(folder)


def _open(path: Path, step: int, checksums: bool) -> Checkpoint:
    try:
        data = (path / MANIFEST).read_bytes()
        require_format(data, FORMAT, str(path), "checkpoint")
        manifest = decode(data, _Manifest)
        _verify(path, manifest.files, checksums)
        return Checkpoint(path, step, manifest.state)
    except FileNotFoundError as problem:
        raise _Damage(f"{Path(problem.filename).name} is missing") from None
    except OSError as problem:
        raise _Damage(f"it can't be read ({problem.strerror})") from None
    except ValueError:
        raise _Damage(f"{MANIFEST} is garbled") from None


def _verify(path: Path, files: dict[str, _File], checksums: bool) -> None:
    for name, expected in files.items():
        if (size := (path / name).stat().st_size) != expected.bytes:
            raise _Damage(f"{name} has {size:,} bytes of {expected.bytes:,}")
    if checksums:
        with ThreadPoolExecutor() as pool:
            for name, crc in zip(files, pool.map(lambda name: _checksum(path / name), files), strict=True):
                if crc != files[name].crc32:
                    raise _Damage(f"{name} has changed since it was saved")


def _checksum(path: Path, sync: bool = False) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
        if sync:
            os.fsync(file.fileno())
    return crc
