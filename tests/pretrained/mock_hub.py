"""A small stand-in for the Hugging Face hub, on the loopback address, which serves models from folders."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        # Each model's folders by their commits. The last is the main branch.
        self.models = {}
        self.gated = set()
        self.is_down = False
        self.requests = []

    def publish(self, name, folder):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.models.setdefault(name, {})[commit] = folder
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((path, self.headers.get("User-Agent", "")))
        if hub.is_down:
            return None
        request = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not request or request["name"] not in hub.models:
            return self._answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        commits = hub.models[request["name"]]
        commit = list(commits)[-1] if request["revision"] in (None, "main") else request["revision"]
        if commit not in commits:
            return self._answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if request.re is _API:
            return self._describe(request, commit, commits[commit])
        if request["name"] in hub.gated:
            return self._answer(401, b"", {"X-Error-Code": "GatedRepo"})
        content = (commits[commit] / request["file"]).read_bytes()
        return self._answer(
            200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        )

    do_HEAD = do_GET

    def _describe(self, request, commit, folder):
        files = [
            {"rfilename": str(file.relative_to(folder)), "size": file.stat().st_size}
            for file in folder.rglob("*.*")
        ]
        description = {"id": request["name"], "sha": commit, "siblings": files}
        self._answer(200, json.dumps(description).encode(), {})

    def _answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
