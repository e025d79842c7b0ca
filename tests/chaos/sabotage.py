"""Harm that the checker must notice: a safeguard cut out of a copy of the source, or a trick behind its back."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import batches
from stores import Bucket, Disk

PROJECT = Path(__file__).parents[2]
# The file, the text to replace, and its replacement.
CUTS = {
    "guard": ("src/mongo/delete/reread.rs", "if verified.contains(", "if true || verified.contains("),
    "verification": ("src/archive/write/upload.rs", "stored == file &&", "true || stored == file &&"),
}
# These need no build: batches vanish, each hold is released at once, or each edit is approved.
TRICKS = ("archive", "hold", "approval")


def lose_batches(store: Bucket | Disk, files: dict[str, bytes]) -> None:
    for manifest, data in sorted(batches.paths(files))[::3]:
        store.remove(manifest)
        store.remove(data)


def build(cut: str) -> str:
    """Returns the path of the binary. It shares the project's compiled dependencies, under a name of its own."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve()
    copy = target / "sabotage"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copy)
    renaming = ("Cargo.toml", '[[bin]]\nname = "retentiond"', '[[bin]]\nname = "sabotaged"')
    for file, old, new in (CUTS[cut], renaming):
        text = (copy / file).read_text()
        if text.count(old) != 1:
            sys.exit(f"error: {file} no longer holds {old!r} once; bring {Path(__file__).name} up to date")
        (copy / file).write_text(text.replace(old, new))
    subprocess.run(["cargo", "build", "--locked", "--target-dir", target], cwd=copy, check=True)
    return str(target / "debug/sabotaged")
