"""The two archives: a bucket in a real MinIO, and a folder on a small disk of its own."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from cluster import lasting_port, patiently

BUCKET, USER, SECRET = "archive", "tester", "secret-of-the-test-store"
DISK_BYTES = 64 << 20


@contextmanager
def in_memory(folder: Path, *options: str) -> Iterator[Path]:
    """It needs a mount namespace in which this process is root, which `dev` provides."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", *options, "chaos", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Bucket:
    def __init__(self, folder: Path) -> None:
        self.port = lasting_port()
        self.fetched: dict[tuple[str, str], bytes] = {}
        settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", folder / "minio"],
            env=settings | {"MINIO_BROWSER": "off", "HOME": str(folder), "PATH": os.environ["PATH"]},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=USER,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(proxies={}, defaults_mode="standard"),
        )

    def create(self) -> None:
        def attempt() -> bool:
            with suppress(BotoCoreError, ClientError):
                return bool(self.client.create_bucket(Bucket=BUCKET))
            return False

        patiently("MinIO has the bucket", attempt)

    def put(self, path: str, content: bytes) -> None:
        self.client.put_object(Bucket=BUCKET, Key=path, Body=content)

    def files(self, prefix: str) -> dict[str, bytes]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=f"{prefix}/")
        found = {}
        for entry in (entry for page in pages for entry in page.get("Contents", [])):
            path, tag = entry["Key"], entry["ETag"]
            # A running daemon removes its marks and abandoned uploads.
            with suppress(self.client.exceptions.NoSuchKey):
                if (path, tag) not in self.fetched:
                    self.fetched[path, tag] = self.client.get_object(Bucket=BUCKET, Key=path)["Body"].read()
                found[path] = self.fetched[path, tag]
        return found

    def remove(self, path: str) -> None:
        self.client.delete_object(Bucket=BUCKET, Key=path)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Disk:
    def __init__(self, root: Path) -> None:
        self.root = root

    def fill(self) -> None:
        with (self.root / "ballast").open("ab", buffering=0) as ballast, suppress(OSError):
            while True:
                ballast.write(bytes(1 << 20))

    def make_room(self) -> None:
        (self.root / "ballast").unlink(missing_ok=True)

    def files(self, prefix: str) -> dict[str, bytes]:
        found = {}
        for folder, _, names in (self.root / prefix).walk():
            for path in (folder / name for name in names):
                # A running daemon removes its marks and drafts.
                with suppress(FileNotFoundError):
                    found[str(path.relative_to(self.root))] = path.read_bytes()
        return found

    def remove(self, path: str) -> None:
        (self.root / path).unlink()

    def clear(self, prefix: str) -> None:
        shutil.rmtree(self.root / prefix, ignore_errors=True)
