"""Prints the licences of the libraries that are built into the two binaries, each distinct text once."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)

Library = tuple[str, str, Path]  # Its name and version, its licence, and its files.


def output(*command: str) -> str:
    return subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout


def crates() -> Iterator[Library]:
    tree = output("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = output("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple")
    for crate in json.loads(metadata)["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            yield name, crate["license"], Path(crate["manifest_path"]).parent


def npm_packages() -> Iterator[Library]:
    """What the page imports. Vite only builds it."""
    query = ":root > .prod:not(#vite), :root > .prod:not(#vite) *"
    for package in json.loads(output("npm", "query", "--prefix=clients/web", query)):
        yield f"{package['name']} v{package['version']}", package["license"], Path(package["path"])


def main() -> None:
    users: dict[str, list[str]] = defaultdict(list)
    for name, licence, directory in sorted([*crates(), *npm_packages()]):
        files = sorted(file for file in directory.iterdir() if file.is_file() and LICENCE_FILE.match(file.name))
        for text in [file.read_text(errors="replace").strip() for file in files] or [f"Licensed under {licence}."]:
            users[text].append(name)
    for text, names in users.items():
        print("", "-" * 79, *names, "", text, sep="\n")


if __name__ == "__main__":
    main()
