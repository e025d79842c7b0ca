"""The keys of an encrypted and signed archive, and its files as the real `age` tool opens them."""

import base64
import functools
import subprocess
from pathlib import Path

from batches import parsed


def make_keys(folder: Path) -> Path:
    """Gives the identity file. The signing key lies beside it."""
    subprocess.run(["age-keygen", "-o", folder / "archive.key"], check=True, capture_output=True)
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", folder / "sign.key"], check=True)
    return folder / "archive.key"


@functools.cache
def decrypted(identity: Path, content: bytes) -> bytes:
    """Empty if it does not decrypt."""
    opened = subprocess.run(["age", "-d", "-i", identity], input=content, capture_output=True, check=False)
    return opened.stdout if opened.returncode == 0 else b""


def in_plain(identity: Path, files: dict[str, bytes]) -> dict[str, bytes]:
    """The data files and manifests under their plain names. One that is not encrypted is left out, and so missed."""
    plain = {path[:-4]: decrypted(identity, content) for path, content in files.items() if path.endswith(".age")}
    for path, content in files.items():
        if path.endswith(".json") and (outer := parsed(content)) and "age" in outer:
            plain[path] = decrypted(identity, base64.b64decode(outer["age"]))
    return plain
