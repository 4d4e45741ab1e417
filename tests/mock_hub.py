"""The part of the Hub's HTTP API that huggingface_hub's client uses to publish and download, on loopback."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

TOKEN = "hf_only_for_this_test"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0
    hardware: str | None = None

    @property
    def sha(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos, self.large_files, self.drop_commits = (
            f"http://127.0.0.1:{self.server_port}",
            {},
            {},
            False,
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()


def serve_hub(monkeypatch, tmp_path):
    """For a fixture: a mock Hub, which this process and its children use."""
    server = MockHub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    for name, value in (("HF_ENDPOINT", server.url), ("HF_TOKEN", TOKEN), ("HF_HOME", tmp_path / "home")):
        monkeypatch.setenv(name, str(value))
    yield server
    server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/storage/"):
            hub.large_files[path.rpartition("/")[2]] = body
            return self.reply({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
        if path in ("/api/whoami-v2", "/api/validate-yaml"):
            return self.reply({"name": "owner"})
        if path == "/api/repos/create":
            asked = json.loads(body)
            if asked["organization"] != "owner":
                return self.reply({"error": "You don't have the rights to create a model under that namespace"}, 403)
            name = f"{'spaces/' * (asked.get('type') == 'space')}owner/{asked['name']}"
            status = 409 if name in hub.repos else 200
            private = asked.get("private", asked.get("visibility") == "private")
            hub.repos.setdefault(name, Repo(private, hardware=asked.get("hardware")))
            return self.reply({"url": f"{hub.url}/{name}"}, status)
        if path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            for item in (item for item in objects if item["oid"] not in hub.large_files):
                item["actions"] = {"upload": {"href": f"{hub.url}/storage/{item['oid']}"}}
            return self.reply({"objects": objects})
        found = re.fullmatch(r"(?:/api(?:/models)?)?/((?:spaces/)?[^/]+/[^/]+)/?([^/]*)/?[^/]*/?(.*)", path)
        if not found or found[1] not in hub.repos:
            return self.reply({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        return self.serve_repo(*found.groups(), body)

    do_HEAD = do_POST = do_PUT = do_GET

    def serve_repo(self, name, action, file, body):
        hub = self.server
        repo = hub.repos[name]
        if action == "preupload":
            modes = {
                f["path"]: "lfs" if f["path"].endswith((".safetensors", ".mp4")) else "regular"
                for f in json.loads(body)["files"]
            }
            return self.reply(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if action == "commit":
            if hub.drop_commits:
                return self.connection.close()
            for key, value in (json.loads(line).values() for line in body.splitlines()):
                if key == "deletedFile":
                    del repo.files[value["path"]]
                elif key != "header":
                    repo.files[value["path"]] = (
                        base64.b64decode(value["content"]) if key == "file" else hub.large_files[value["oid"]]
                    )
            repo.commits += 1
            return self.reply({"commitUrl": f"{hub.url}/{name}/commit/{repo.sha}", "commitOid": repo.sha})
        if action == "settings":
            asked = json.loads(body)
            repo.private = asked.get("private", asked.get("visibility") == "private")
            return self.reply({})
        digests = {path: hashlib.sha1(content).hexdigest() for path, content in repo.files.items()}
        if action == "resolve":
            if file not in repo.files:
                return self.reply(
                    {"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=repo.sha
                )
            return self.reply(repo.files[file], ETag=f'"{digests[file]}"', X_Repo_Commit=repo.sha)
        if action == "tree":
            return self.reply(
                [{"type": "file", "path": p, "size": len(repo.files[p]), "oid": d} for p, d in digests.items()]
            )
        return self.reply(
            {"id": name, "sha": repo.sha, "private": repo.private, "siblings": [{"rfilename": p} for p in digests]}
        )
