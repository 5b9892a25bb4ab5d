"""Prints the licence texts of every crate that the programs are built from, on this platform."""

import json
import re
import subprocess
import sys
from pathlib import Path

LICENCE_FILE = re.compile(
    r"(licen[cs]e|copying|copyright|notice|unlicense)([-_.].*)?", re.IGNORECASE
)
RULE = "=" * 80


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def licence_texts(directory: Path) -> list[str]:
    """At any depth, since a crate may carry a C library with a licence of its own."""
    files = [path for path in sorted(directory.rglob("*")) if LICENCE_FILE.fullmatch(path.name)]
    texts = [path for path in files if path.is_file() and path.suffix != ".rs"]
    return [path.read_text("utf-8", "replace").strip() for path in texts]


def main(programs: list[str]) -> None:
    selection = [f"--package={program}" for program in programs]
    tree = cargo("tree", *selection, "--edges=normal", "--prefix=none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version=1"))["packages"]

    print("Botferry's programs contain these crates. Each is available as source under its name")
    print("and version. Their licence texts follow, for those whose packages have one.\n")
    users: dict[str, list[str]] = {}
    for package in packages:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            name = f"{package['name']} {package['version']}"
            credits = [package["license"], package["repository"], *package["authors"]]
            print(f"{name}: {'; '.join(filter(None, credits))}")
            for text in dict.fromkeys(licence_texts(Path(package["manifest_path"]).parent)):
                users.setdefault(text, []).append(name)
    for text, names in users.items():
        print(f"\n{RULE}\n{', '.join(names)}\n{RULE}\n\n{text}")


if __name__ == "__main__":
    main(sys.argv[1:])
