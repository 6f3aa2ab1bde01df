"""Finds and downloads the files of a repository on the Hugging Face hub, and fails quickly if it can't.

The hub's client is imported late: it is slow to load, and a model or data in a folder doesn't need it.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from rltui_engine.findings import Refusal, refuse

ANSWER_SECONDS = 5.0


@dataclass(frozen=True)
class Repository:
    kind: Literal["model", "dataset"]
    name: str
    revision: str | None
    key: str  # the setting that named it

    def cached_snapshot(self) -> Path | None:
        """The folder of whatever has been downloaded of this revision, which may be only a part."""
        from huggingface_hub import snapshot_download

        try:
            folder = snapshot_download(
                self.name,
                repo_type=self.kind,
                revision=self.revision,
                allow_patterns=[],
                local_files_only=True,
            )
        except (OSError, ValueError):
            return None
        return Path(folder)

    def cached_file(self, file: str) -> Path | None:
        """Quicker than `cached_snapshot`, which loads the client's whole API."""
        from huggingface_hub import try_to_load_from_cache

        try:
            found = try_to_load_from_cache(self.name, file, repo_type=self.kind, revision=self.revision)
        except (OSError, ValueError):
            return None
        return Path(found) if isinstance(found, str) else None

    def known_to_lack(self, file: str) -> bool:
        """Whether the cache has a record that this revision has no such file."""
        from huggingface_hub import errors, get_cached_repo_tree, try_to_load_from_cache

        try:
            listing = get_cached_repo_tree(self.name, repo_type=self.kind, revision=self.revision)
        except errors.CachedRepoTreeNotFoundError:
            # A cache filled file by file, as by transformers, has a mark for each one that was not found.
            found = try_to_load_from_cache(self.name, file, repo_type=self.kind, revision=self.revision)
            return not isinstance(found, str | None)
        return all(entry.path != file for entry in listing)

    def list_files(self) -> list[str]:
        from huggingface_hub import HfApi

        answer: Future[list[str]] = Future()

        def ask() -> None:
            try:
                info = HfApi().repo_info(
                    self.name, repo_type=self.kind, revision=self.revision, timeout=ANSWER_SECONDS
                )
                answer.set_result([file.rfilename for file in getattr(info, "siblings", None) or []])
            except Exception as problem:
                answer.set_exception(problem)

        # The client's timeout covers neither name look-ups nor its retries.
        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(ANSWER_SECONDS)
        except Exception as problem:
            raise self._refusal(problem) from None

    def download(self, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
        """The folder that now holds the files. The cache marks each optional one that the hub lacks.

        One by one, since a whole snapshot needs the hub's tree listing, which mirrors often don't serve.
        """
        from huggingface_hub import errors, hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        fetch = partial(hf_hub_download, self.name, repo_type=self.kind, revision=self.revision)
        disable_progress_bars()  # they would draw over a screen, or fill a log
        try:
            with ThreadPoolExecutor(8) as pool:
                first, *_ = pool.map(fetch, files)
            for file in set(optional) - set(files):
                with suppress(errors.EntryNotFoundError):
                    fetch(file)
        except Exception as problem:
            raise self._refusal(problem) from None
        return Path(first.removesuffix(files[0]))

    def _refusal(self, problem: Exception) -> Refusal:
        from huggingface_hub import constants, errors

        log_in = "log in with `hf auth login` or set HF_TOKEN"
        if isinstance(problem, errors.GatedRepoError):
            message = f"{self.name} is gated. Accept its terms on its hub page, then {log_in}."
            return refuse(f"{self.kind}-gated", message, self.key)
        if isinstance(problem, errors.RevisionNotFoundError):
            message = f"{self.name} has no branch, tag or commit {self.revision!r}."
            return refuse("revision-missing", message, "model.revision" if self.kind == "model" else self.key)
        status = getattr(getattr(problem, "response", None), "status_code", None)
        if isinstance(problem, errors.HFValidationError) or status in (401, 403, 404):
            message = (
                f"There is no {self.kind} {self.name!r} here or on the hub. "
                f"Check the spelling; if it is private, {log_in}."
            )
            return refuse(f"{self.kind}-missing", message, self.key)
        if isinstance(problem, OSError) and problem.filename:
            cache = constants.HF_HUB_CACHE
            message = f"Can't write to {cache}: {problem.strerror}. Set HF_HOME to another folder."
            return refuse("hub-cache", message, self.key)
        if isinstance(problem, errors.OfflineModeIsEnabled):
            cause = "HF_HUB_OFFLINE is set"
        else:
            cause = str(problem).partition("\n")[0] or f"no answer in {ANSWER_SECONDS:g} s"
        message = (
            f"{self.name} is not in the cache, and the hub can't be reached ({cause}). "
            f"Go online, or copy it here and give its path in {self.key}."
        )
        return refuse("hub-unreachable", message, self.key)
