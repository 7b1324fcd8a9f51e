"""The few routes of the Hub that pushing and loading use, on loopback and in memory. It has no LFS and no Xet."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN, USER = "hf_standInTokenForTests", "tester"


@dataclass
class Repo:
    private: bool
    branches: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"main": {}})
    # Each commit's message, and the names of the files that it wrote.
    commits: list[tuple[str, set[str]]] = field(default_factory=list)
    refused_commits: int = 0

    @property
    def files(self):
        return self.branches["main"]

    @property
    def sha(self):
        return hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        """Quiet."""

    def reply(self, body, status=200, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def route(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not is_known:
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        repo = found and self.server.repos.get(found[1])
        if not repo or (repo.private and not is_known):
            return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        name, action, revision, file = found.groups()
        if action == "branch":
            repo.branches.setdefault(revision, dict(repo.files))
            return self.reply({})
        files = repo.branches.get(revision, repo.files)
        if action == "preupload":
            asked = json.loads(body)["files"]
            return self.reply({"files": [entry | {"uploadMode": "regular", "shouldIgnore": False} for entry in asked]})
        if action == "commit":
            return self.commit(name, repo, files, [json.loads(line) for line in body.splitlines()])
        if action in (None, "revision"):
            siblings = [{"rfilename": each} for each in files]
            return self.reply({"id": name, "private": repo.private, "sha": repo.sha, "siblings": siblings})
        if action == "tree" and not file:
            return self.reply([{"type": "file", "path": each, "size": len(files[each]), "oid": ""} for each in files])
        headers = {"X-Repo-Commit": repo.sha}
        if action == "resolve" and file in files:
            return self.reply(files[file], 200, headers | {"ETag": hashlib.sha1(files[file]).hexdigest()})
        return self.reply({"error": "No such file"}, 404, headers | {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = route

    def create(self, asked):
        name = f"{asked['organization'] or USER}/{asked['name']}"
        status = 409 if name in self.server.repos else 200
        # Like the Hub, public unless asked otherwise.
        self.server.repos.setdefault(name, Repo(private=asked.get("visibility") == "private"))
        self.reply({"url": f"{self.server.url}/{name}"}, status)

    def commit(self, name, repo, files, lines):
        if repo.refused_commits:
            repo.refused_commits -= 1
            return self.reply({"error": "Storage is full"}, 403)
        header, *changes = lines
        for change in changes:
            if change["key"] == "file":
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
            else:
                del files[change["value"]["path"]]
        written = {change["value"]["path"] for change in changes if change["key"] == "file"}
        repo.commits.append((header["value"]["summary"], written))
        return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{repo.sha}", "commitOid": repo.sha})


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repo] = {}
