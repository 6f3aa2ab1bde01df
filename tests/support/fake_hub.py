"""As much of the Hugging Face hub's HTTP interface as a download needs, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "c0ffee" * 6 + "abcd"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(unquote(path))
        api = re.fullmatch(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(?:revision|tree)/([^/]+))?", path)
        download = re.fullmatch(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        name, revision, *file = (
            map(unquote, (api or download).groups("main")) if api or download else ("", "")
        )
        commit = self.server.branches.get((name, revision), COMMIT if revision == "main" else revision)
        files = self.server.repositories.get(name) if commit == COMMIT else self.server.commits.get(commit)
        if name == "slow/hub":
            self.server.closing.wait()
        elif fault := self.server.fault(path):
            self._send(fault[0], b"{}", fault[1])
        elif name not in self.server.repositories:
            self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif files is None:
            self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        elif download and name.startswith("gated/"):
            self._send(401, b"{}", {"X-Error-Code": "GatedRepo"})
        elif download and file[0] not in files:
            self._send(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        elif download:
            content = files[file[0]]
            self._send(200, content, {"X-Repo-Commit": commit, "ETag": f'"{_digest(content)}"'})
        elif "/tree/" in path and name.startswith("mirrored/"):
            self._send(404, b"")
        elif "/tree/" in path:
            tree = [{"type": "file", "path": n, "size": len(c), "oid": _digest(c)} for n, c in files.items()]
            self._send(200, json.dumps(tree).encode())
        else:
            sha = "0" * 40 if name.startswith("mirrored/") else commit
            info = {"id": name, "sha": sha, "siblings": [{"rfilename": each} for each in files]}
            self._send(200, json.dumps(info).encode())

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Hub(ThreadingHTTPServer):
    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.branches, self.commits = repositories, {}, {}
        self.requests, self.closing = [], threading.Event()
        self.fault = lambda path: None  # or a status and headers to answer with

    def push(self, name, files, branch="main"):
        """Makes a commit that has only these files."""
        commit = self.branches[name, branch] = _digest(repr(files).encode())
        self.commits[commit] = files
        return commit


def _digest(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def fake_hub(repositories, cache, monkeypatch):
    """`repositories` is {"owner/name": {path: bytes}}, as they are at COMMIT.

    gated/* refuses files, mirrored/* has no tree listing and misnames its commit, and slow/hub never answers.
    """
    from huggingface_hub import constants

    server = _Hub(repositories)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
