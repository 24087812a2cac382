"""A stand-in for E2B on loopback: its REST API and envd, as far as dshd and `official.py` use them.

A "sandbox" is only a record: its processes and files are this machine's. Usage: fake.py KEY JOURNAL. It prints its URL,
notes each request in JOURNAL, and ends with its stdin.
"""

import base64
import contextlib
import json
import os
import queue
import re
import secrets
import signal
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

KEY, JOURNAL = sys.argv[1:]
sandboxes = {}


class Refusal(Exception):
    """A status, the `code` of the body, and a message."""


class Sandbox:
    def __init__(self, template, timeout):
        self.id, self.token, self.template = "i" + secrets.token_hex(8), secrets.token_hex(8), template
        self.end, self.processes, self.files = time.monotonic() + timeout, {}, []
        sandboxes[self.id] = self

    def describe(self):
        ids = {"sandboxID": self.id, "templateID": self.template, "clientID": "c"}
        return {**ids, "envdVersion": "0.5.7", "envdAccessToken": self.token}

    def kill(self):
        sandboxes.pop(self.id, None)
        for process in list(self.processes.values()):
            process.kill()
        for file in self.files:
            file.unlink(missing_ok=True)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def serve(self):
        url, body = urlsplit(self.path), self.body()
        with open(JOURNAL, "a") as journal:
            journal.write(f"{self.command} {url.path}\n")
        try:
            if "/sandboxes" in url.path:
                self.api(url.path, json.loads(body or "{}"))
            else:
                self.envd(url, body)
        except Refusal as refusal:
            status, code, message = refusal.args
            self.answer(status, {"code": code, "message": message})

    do_GET = do_POST = do_DELETE = serve

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def answer(self, status, value=None):
        body = b"" if value is None else value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def api(self, path, params):
        if self.headers["X-API-KEY"] != KEY:
            raise Refusal(401, 401, "Invalid API key")
        route = (self.command, re.sub(r"/i\w+", "/ID", path))
        if route == ("POST", "/v2/sandboxes"):
            return self.answer(201, Sandbox(params["templateID"], params.get("timeout", 300)).describe())
        sandbox = next((sandboxes[part] for part in path.split("/") if part in sandboxes), None)
        if sandbox is None:
            raise Refusal(404, 404, "sandbox not found")
        if route == ("POST", "/v2/sandboxes/ID/connect"):
            sandbox.end = max(sandbox.end, time.monotonic() + params.get("timeout", 300))
            return self.answer(200, sandbox.describe())
        if route == ("POST", "/sandboxes/ID/timeout"):
            sandbox.end = time.monotonic() + params["timeout"]
        elif route == ("DELETE", "/sandboxes/ID"):
            sandbox.kill()
        else:
            raise Refusal(404, 404, "no such route")
        return self.answer(204)

    def envd(self, url, body):
        sandbox = sandboxes.get(self.headers["E2b-Sandbox-Id"])
        if sandbox is None or self.headers["E2b-Sandbox-Port"] != "49983":
            raise Refusal(502, 502, "The sandbox was not found")
        if self.headers["X-Access-Token"] != sandbox.token:
            raise Refusal(401, "unauthenticated", "invalid access token")
        if self.headers["X-API-KEY"]:
            raise Refusal(400, "invalid_argument", "the API key must not reach a sandbox")
        if url.path == "/files":
            return self.file(sandbox, Path(parse_qs(url.query)["path"][0]), body)
        method = url.path.removeprefix("/process.Process/")
        if self.headers["Content-Type"] != ("application/connect+json" if method == "Start" else "application/json"):
            raise Refusal(415, "unimplemented", "wrong content type")
        if method == "Start":
            assert struct.unpack(">BI", body[:5]) == (0, len(body) - 5)
            return self.start(sandbox, json.loads(body[5:]))
        params = json.loads(body)
        process = sandbox.processes.get(params["process"]["pid"])
        if process is None:
            raise Refusal(404, "not_found", "process not found")
        if method == "SendInput":
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(base64.b64decode(params["input"]["stdin"]))
                process.stdin.flush()
        elif method == "SendSignal":
            process.send_signal(signal.Signals[params["signal"].removeprefix("SIGNAL_")])
        else:
            raise Refusal(404, "unimplemented", "no such method")
        return self.answer(200, {})

    def file(self, sandbox, path, body):
        if self.command == "GET":
            return self.answer(200, path.read_bytes())
        head, _, rest = body.partition(b"\r\n\r\n")
        assert b'name="file"' in head
        path.write_bytes(rest[: rest.rindex(f"\r\n--{self.headers.get_boundary()}--".encode())])
        sandbox.files.append(path)
        return self.answer(200, [{"name": path.name, "type": "file", "path": str(path)}])

    def start(self, sandbox, params):
        """As with envd, the process outlives a client that goes away."""
        config, pipe = params["process"], subprocess.PIPE
        process = subprocess.Popen(
            [config["cmd"], *config["args"]],
            stdin=pipe if params.get("stdin", True) else subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            env={**os.environ, **config.get("envs", {})},
        )
        sandbox.processes[process.pid], events = process, queue.Queue(8)

        def pump(name):
            while data := getattr(process, name).read1(32 << 10):
                events.put({"data": {name: base64.b64encode(data).decode()}})
            events.put(None)

        self.send_response(200)
        self.send_header("Content-Type", "application/connect+json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.message(0, {"event": {"start": {"pid": process.pid}}})
        self.message(0, {"event": {"keepalive": {}}})
        for name in ("stdout", "stderr"):
            threading.Thread(target=pump, args=[name], daemon=True).start()
        for _ in range(2):
            for event in iter(events.get, None):
                self.message(0, {"event": event})
        code = process.wait()
        del sandbox.processes[process.pid]
        self.message(0, {"event": {"end": {"exited": True, **({"exitCode": code} if code else {})}}})
        self.message(2, {})
        self.chunk(b"")

    def message(self, flags, value):
        data = json.dumps(value).encode()
        self.chunk(struct.pack(">BI", flags, len(data)) + data)

    def chunk(self, data):
        with contextlib.suppress(OSError):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def expire():
    while True:
        time.sleep(0.05)
        for sandbox in list(sandboxes.values()):
            if sandbox.end < time.monotonic():
                sandbox.kill()


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
for work in (server.serve_forever, expire):
    threading.Thread(target=work, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
for left in list(sandboxes.values()):
    left.kill()
