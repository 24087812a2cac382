"""A scripted model for the tests of the SDKs and the page. It speaks the Messages API, prints its URL, ends with stdin.

POST /script    takes {"replies": [...], "child": [...]}, for top sessions and for subagents. After them it says "done".
POST /release   lets a held reply go on.
POST /requests  gives the bodies of the requests so far.

A reply is an HTTP status or a list of parts: a string is a text delta, {"tool", "input"} is a call, and null holds.
{"think": text} comes before the text, and {"usage": {...}} replaces the counts of the input.
"""

import json
import sys
import threading
from collections import deque
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

script: dict[str, deque[Any]] = {"replies": deque(), "child": deque()}
requests: list[Json] = []
released = threading.Semaphore(0)


def events(parts: list[Any]) -> Iterator[Json | None]:
    extras = {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}
    usage, first = extras.get("usage", {"input_tokens": 100}), int("think" in extras)
    yield {"type": "message_start", "message": {"role": "assistant", "usage": usage}}
    if first:
        thought = {"type": "thinking_delta", "thinking": extras["think"]}
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}
        yield {"type": "content_block_delta", "index": 0, "delta": thought}
        yield {"type": "content_block_stop", "index": 0}
    yield {"type": "content_block_start", "index": first, "content_block": {"type": "text", "text": ""}}
    for text in (part for part in parts if not isinstance(part, dict)):
        yield text and {"type": "content_block_delta", "index": first, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "content_block_stop", "index": first}
    calls = [part for part in parts if isinstance(part, dict) and "tool" in part]
    for index, call in enumerate(calls, first + 1):
        block = {"type": "tool_use", "id": f"call_{len(requests)}_{index}", "name": call["tool"], "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    wbufsize = 1 << 16

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if self.path == "/script":
            for name, replies in json.loads(text).items():
                script[name].extend(replies)
        elif self.path == "/release":
            released.release()
        elif self.path != "/requests":
            requests.append(json.loads(text))
            waiting = script["child" if "You are a subagent" in text else "replies"]
            return self.reply(waiting.popleft() if waiting else ["done"])
        self.begin(200, "application/json")
        self.wfile.write(json.dumps(requests if self.path == "/requests" else None).encode())

    def reply(self, parts: int | list[Any]) -> None:
        if isinstance(parts, int):
            self.begin(parts, "application/json")
            self.wfile.write(b'{"error": {"message": "scripted failure"}}')
            return
        self.begin(200, "text/event-stream")
        for event in events(parts):
            if event:
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
            else:
                self.wfile.flush()
                released.acquire()

    def begin(self, status: int, content_type: str) -> None:
        self.send_response_only(status)
        self.send_header("content-type", content_type)
        self.end_headers()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
