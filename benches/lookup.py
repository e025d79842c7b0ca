"""A look-up by `_id` among many batches in S3, and what encryption and signatures add to a cycle."""

import argparse
import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from common import dataset, program
from common.report import Report
from local_mongodb import Server, free_port, is_listening, replica_set, workspace

LIMIT_FILES, LIMIT_TIME, LIMIT_ENCRYPTED = 0.01, 0.1, 1.1
USER, SECRET = "tester", "secret-of-the-test-store"
KEYS = 'encryption = { identity_file = "archive.key" }\nsigning_key_file = "sign.key"'
# Tiny, so that the archive can be built in minutes. That makes a full search as quick as it can be.
BATCH_KIB, DOCUMENT_BYTES, DOCUMENTS_PER_BATCH = 4, 500, 7


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    (folder / "minio" / "archive").mkdir(parents=True)
    port, login = free_port(), {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET}
    settings = login | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder), "PATH": os.environ["PATH"]}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "minio"]
    with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                time.sleep(0.1)
            time.sleep(2)
            yield port
        finally:
            process.kill()


@contextmanager
def counting(upstream: int, read: set[bytes]) -> Iterator[int]:
    """A relay that notes the data files which are asked for."""

    def pass_on(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                read.update(re.findall(rb"^GET (\S+\.zst) HTTP", data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", upstream)) as store:
                threading.Thread(target=pass_on, args=(store, self.request), daemon=True).start()
                pass_on(self.request, store)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay.server_address[1]
        relay.shutdown()


def with_archive(config: Path, table: str) -> Path:
    config.write_text(config.read_text().replace('url = "archive"', table))
    return config


def in_bucket(server: Server, folder: Path, port: int) -> Path:
    options = f'endpoint = "http://127.0.0.1:{port}", allow_http = true, timeout = "1m"'
    options += f', access_key_id = "{USER}", secret_access_key = "{SECRET}"'
    config = program.write_config(
        folder, server.uri, "bench.events", delete=True, keys=f'batch_size = "{BATCH_KIB}KiB"'
    )
    return with_archive(config, f'url = "s3://archive"\noptions = {{ {options} }}')


def look_up(server: Server, folder: Path, report: Report, batches: int, rounds: int) -> None:
    ids = [str(uuid.uuid4()) for _ in range(batches * DOCUMENTS_PER_BATCH)]
    events = dataset.events(len(ids), DOCUMENT_BYTES)
    dataset.load(server.client.bench.events, (event | {"_id": one} for event, one in zip(events, ids, strict=True)))
    with minio(folder) as port:
        program.run_once(server, config := in_bucket(server, folder, port))
        count = len(list(folder.glob("minio/archive/bench/events/*/*/*.zst")))
        find = ["retentiond", "archive", "find", "--config", str(config), "--archive", "cold"]
        find += ["--collection", "bench.events"]
        by_id, whole = [], []
        for one in ids[:: len(ids) // rounds][:rounds]:
            by_id.append(program.measure(server, [*find, "--id", one]).wall_seconds)
            whole.append(program.measure(server, find).wall_seconds)
        shares = []
        with counting(port, read := set[bytes]()) as relay:
            in_bucket(server, folder, relay)
            for one in ids[:: len(ids) // 5][:5]:
                read.clear()
                if one.encode() not in subprocess.check_output([*find, "--id", one]):
                    sys.exit("error: the document was not found")
                shares.append(len(read) / count)
    print(f"{count:,} batches in MinIO, with random `_id`s")
    report.figure("share of the data files that --id reads", shares, limit=LIMIT_FILES, digits=4)
    report.figure("--id, s", by_id, digits=1)
    report.figure("a full search, s", whole, digits=1)
    report.ratio("--id / a full search", by_id, whole, limit=LIMIT_TIME)
    program.forget(server, folder)


def encrypted_cycle(server: Server, folder: Path, report: Report, documents: int, rounds: int) -> None:
    subprocess.run(["age-keygen", "-o", folder / "archive.key"], check=True, capture_output=True)
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", folder / "sign.key"], check=True)
    dataset.load(server.client.bench.template, dataset.events(documents, DOCUMENT_BYTES))
    seconds: dict[str, list[float]] = {"": [], KEYS: []}
    for _ in range(rounds):
        for keys, times in seconds.items():
            dataset.copy(server.client.bench.template, "events")
            server.client.admin.command("fsync")
            config = program.write_config(folder, server.uri, "bench.events", delete=True)
            times.append(program.run_once(server, with_archive(config, f'url = "archive"\n{keys}')).wall_seconds)
            if program.verified_documents(config) != documents:
                sys.exit("error: the archive lacks documents")
            program.forget(server, folder)
    print(f"{documents:,} documents")
    report.ratio("a cycle, encrypted and signed / plain", seconds[KEYS], seconds[""], limit=LIMIT_ENCRYPTED)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench lookup", description=__doc__)
    parser.add_argument("--batches", type=int, default=10_000, help="0 for none; default: %(default)s")
    parser.add_argument("--documents", type=int, default=200_000, help="in a cycle, 0 for none; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    with workspace() as folder, replica_set(folder) as server:
        if options.documents:
            encrypted_cycle(server, folder, report, options.documents, options.rounds)
        if options.batches:
            look_up(server, folder, report, options.batches, min(options.rounds, 3))
    report.conclude()


if __name__ == "__main__":
    main()
