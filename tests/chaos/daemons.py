"""The program under test, seen only from outside: its policy file, its processes and its commands."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cluster import lasting_port, patiently
from local_mongodb import is_listening
from policies import IN_BUCKET, Names, Policies, as_toml
from stores import BUCKET, SECRET, USER

LEASE_SECONDS = 2
# The exit status.
INCOMPLETE = 3


@dataclass(frozen=True)
class Route:
    """Where a process finds MongoDB and the store."""

    uri: str
    store_port: int
    disk: Path
    # Of the bucket, if that is encrypted.
    identity: Path | None


class Program:
    def __init__(self, binary: Path, config: Path, route: Route, names: Names, policies: Policies) -> None:
        self.binary, self.config, self.route, self.names = binary, config, route, names
        self.log, self.port = config.with_suffix(".log"), lasting_port()
        self.configure(policies)

    def configure(self, policies: Policies) -> None:
        # Renamed into place, since a process may be reading it.
        draft = self.config.with_suffix(".new")
        draft.write_text(f"""
            [mongodb]
            uri = "{self.route.uri}"

            [daemon]
            listen = "127.0.0.1:{self.port}"
            control_database = "{self.names.control}"
            interval = "500ms"
            lease = "{LEASE_SECONDS}s"

            [archives.disk]
            url = "{self.route.disk / self.names.round}"

            [archives.bucket]
            url = "s3://{BUCKET}/{self.names.round}"
            {self.keys_and_mirror()}

            [archives.bucket.options]
            endpoint = "http://127.0.0.1:{self.route.store_port}"
            allow_http = "true"
            access_key_id = "{USER}"
            secret_access_key = "{SECRET}"
            {as_toml(policies)}
        """)
        draft.rename(self.config)

    def keys_and_mirror(self) -> str:
        if not (identity := self.route.identity):
            return ""
        keys = f'encryption = {{ identity_file = "{identity}" }}\nsigning_key_file = "{identity.parent / "sign.key"}"'
        mirror = f'[archives.mirror]\nurl = "{self.route.disk / "mirror" / self.names.round}"\n{keys}'
        return f'{keys}\n{mirror}\n[subjects.customer]\n"{self.names.database}.{IN_BUCKET}" = "customer"'

    def command(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        command = [self.binary, *arguments, "--config", self.config]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)

    def spawn(self, *arguments: str, skew_seconds: int = 0) -> subprocess.Popen[bytes]:
        skew = {"LD_PRELOAD": os.environ["LIBFAKETIME"], "FAKETIME": f"{skew_seconds:+}", "DONT_FAKE_MONOTONIC": "1"}
        environment = os.environ | (skew if skew_seconds else {})
        with self.log.open("ab") as log:
            command = [self.binary, *arguments, "--config", self.config]
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


class Daemon:
    def __init__(self, program: Program) -> None:
        self.program, self.lock = program, threading.Lock()
        self.process = program.spawn("run")
        self.own_exits: list[int] = []

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self, skew_seconds: int = 0, *, may_have_ended: bool = False) -> None:
        with self.lock:
            if (status := self.process.poll()) is not None and not may_have_ended:
                self.own_exits.append(status)
            self.kill()
            self.process = self.program.spawn("run", skew_seconds=skew_seconds)

    def deaths(self) -> Iterator[str]:
        for status in (*self.own_exits, self.process.poll()):
            if status is not None:
                yield f"a daemon ended by itself, with status {status}"

    def reload(self, policies: Policies) -> None:
        with self.lock:
            # The signal, or a bad file, would end a process that has only just started.
            patiently("the daemon has started", lambda: self.process.poll() is not None or self.has_started())
            self.program.configure(policies)
            self.process.send_signal(signal.SIGHUP)

    def has_started(self) -> bool:
        try:
            (caught,) = re.findall(r"SigCgt:\s*(\w+)", Path(f"/proc/{self.process.pid}/status").read_text())
        except OSError:
            return False
        return bool(int(caught, 16) >> (signal.SIGHUP - 1) & 1) and is_listening(self.program.port)
