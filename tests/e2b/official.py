"""Has E2B's own SDK make every kind of request that dshd makes, so that the fake is held to it."""

import os

import e2b

assert all(os.environ[name].startswith("http://127.0.0.1:") for name in ("E2B_API_URL", "E2B_SANDBOX_URL"))
sandbox = e2b.Sandbox.create(timeout=600)
sandbox.set_timeout(900)
sandbox = e2b.Sandbox.connect(sandbox.sandbox_id)

path, content = os.path.abspath("uploaded"), bytes(range(256)) + b"\r\n\r\n--"
sandbox.files.write(path, content)
assert sandbox.files.read(path, format="bytes") == content

echo = sandbox.commands.run("head -n 1; echo err >&2", background=True, stdin=True)
sandbox.commands.send_stdin(echo.pid, "hello\n")
result = echo.wait()
assert (result.stdout, result.stderr, result.exit_code) == ("hello\n", "err\n", 0), result
assert sandbox.commands.kill(sandbox.commands.run("exec sleep 600", background=True).pid)

assert sandbox.kill() and not sandbox.kill()
print("accepted")
