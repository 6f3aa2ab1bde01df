"""Finds and downloads the files of a repository on the Hugging Face hub, and fails quickly if it can't.

The hub's client is imported late: it is slow to load, and a model or data in a folder doesn't need it.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rltui_engine.findings import Refusal, refuse

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError

ANSWER_SECONDS = 5.0
RETRY_SECONDS = (0.5, 1.0)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


@dataclass(frozen=True)
class Repository:
    kind: Literal["model", "dataset"]
    name: str
    revision: str | None
    key: str  # the setting that named it

    def at(self, snapshot: Path) -> Repository:
        """The commit that a folder of the cache holds. Fetching from it moves no cached branch."""
        return replace(self, revision=snapshot.name)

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
        request = partial(HfApi().repo_info, self.name, repo_type=self.kind, revision=self.revision)

        def ask() -> None:
            try:
                info = _retrying(partial(request, timeout=ANSWER_SECONDS))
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
        """The folder that now holds the files, all of one commit. The cache marks each optional one it lacks.

        One by one, since a whole snapshot needs the hub's tree listing, which mirrors often don't serve.
        The first download names the commit, since a mirror's listing may name another.
        """
        from huggingface_hub import errors, hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        fetch = partial(hf_hub_download, self.name, repo_type=self.kind, revision=self.revision)
        disable_progress_bars()  # they would draw over a screen, or fill a log
        try:
            snapshot = Path(fetch(files[0]).removesuffix(files[0]))
            fetch = partial(fetch, revision=snapshot.name)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(fetch, files[1:]))
            for file in set(optional) - set(files):
                with suppress(errors.EntryNotFoundError):
                    fetch(file)
        except errors.LocalEntryNotFoundError as problem:  # which says "check your connection" for any cause
            raise self._refusal(problem.__cause__ or problem) from None
        except Exception as problem:
            raise self._refusal(problem) from None
        return snapshot

    def _refusal(self, problem: BaseException) -> Refusal:
        from huggingface_hub import constants, errors

        if isinstance(problem, errors.HfHubHTTPError):
            return self._refusal_of_answer(problem)
        if isinstance(problem, errors.HFValidationError):
            return self._missing()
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

    def _refusal_of_answer(self, problem: HfHubHTTPError) -> Refusal:
        from huggingface_hub import errors

        response = problem.response
        status, has_token = response.status_code, "authorization" in response.request.headers
        said = f"{status}: {problem.server_message or response.reason_phrase}"[:300].rstrip(".")
        if status == 401 and has_token:  # with a good token, what is missing or hidden gets 404 or 403
            message = (
                f"The hub rejects your token as invalid or expired ({said}). "
                "Set HF_TOKEN to a new one, or unset it and run `hf auth login`."
            )
            return refuse("hub-token", message, self.key)
        if isinstance(problem, errors.GatedRepoError):
            message = f"{self.name} is gated. Accept its terms on its hub page, then {_LOG_IN}."
            return refuse(f"{self.kind}-gated", message, self.key)
        if isinstance(problem, errors.RevisionNotFoundError):
            message = f"{self.name} has no branch, tag or commit {self.revision!r}."
            if self.kind == "model":
                return refuse(
                    "revision-missing", message, "model.revision" if self.key == "model.name" else self.key
                )
            return refuse("revision-missing", f"{message} Write a / in its name as %2F.", self.key)
        if status in (401, 404):
            return self._missing()
        if status == 403:
            advice = "give your token that permission in the hub's settings" if has_token else _LOG_IN
            message = f"The hub forbids access to {self.name} ({said}). To read it, {advice}."
            return refuse("hub-forbidden", message, self.key)
        trouble = "is limiting your requests" if status == 429 else "has a fault"
        advice = f", or {_LOG_IN} for a higher limit" if status == 429 and not has_token else ""
        message = f"Can't get {self.name}: the hub {trouble} ({said}). Try again in a few minutes{advice}."
        return refuse("hub-busy", message, self.key)

    def _missing(self) -> Refusal:
        message = (
            f"There is no {self.kind} {self.name!r} here or on the hub. "
            f"Check the spelling; if it is private, {_LOG_IN}."
        )
        return refuse(f"{self.kind}-missing", message, self.key)


def _retrying(request: Callable[[], object]) -> object:
    """The client retries downloads from a busy hub, but not its other requests."""
    from huggingface_hub.errors import HfHubHTTPError

    for pause in RETRY_SECONDS:
        try:
            return request()
        except HfHubHTTPError as problem:
            if problem.response.status_code not in (429, 500, 502, 503, 504):
                raise
        time.sleep(pause)
    return request()


def snapshots_before(snapshot: Path, when: float) -> list[Path]:
    """This snapshot if the cache had it at that time, and then the others that it had, newest first."""
    arrivals = {
        each: min((file.lstat().st_mtime for file in each.rglob("*")), default=math.inf)
        for each in snapshot.parent.iterdir()
    }
    earlier = (each for each, arrival in arrivals.items() if arrival <= when)
    return sorted(earlier, key=lambda each: (each == snapshot, arrivals[each]), reverse=True)
