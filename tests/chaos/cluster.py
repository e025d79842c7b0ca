"""MongoDB servers that can be killed and started again: alone, as a replica set, or as shards."""

import random
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from local_mongodb import Document
from pymongo import MongoClient
from pymongo.errors import PyMongoError

MONGOD_OPTIONS = [
    "--wiredTigerCacheSizeGB=0.5",
    # Frequent checkpoints keep the recovery after a kill short.
    "--syncdelay=10",
    "--setParameter=ttlMonitorSleepSecs=1",
    # A killed daemon's transaction would keep a drop or a migration waiting for a minute.
    "--setParameter=transactionLifetimeLimitSeconds=20",
]
taken_ports: set[int] = set()


def lasting_port() -> int:
    """Five digits, and below the range of outgoing connections, so that it stays free while its server is down."""
    while True:
        port = random.randrange(27_100, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in taken_ports:
                taken_ports.add(port)
                return port


def patiently[T](what: str, attempt: Callable[[], T], seconds: float = 180) -> T:
    """The first result that is true, through elections and lost connections."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except PyMongoError as error:
            failure = error
        time.sleep(0.05)
    sys.exit(f"error: gave up waiting until {what} ({failure or 'no error from MongoDB'})")


class Server:
    def __init__(self, folder: Path, *command: str) -> None:
        folder.mkdir()
        self.folder, self.port, self.command = folder, lasting_port(), command
        self.address = f"127.0.0.1:{self.port}"
        self.process = self.start()
        self.client = MongoClient[Document](
            "127.0.0.1", self.port, directConnection=True, serverSelectionTimeoutMS=300, heartbeatFrequencyMS=500
        )

    def start(self) -> subprocess.Popen[bytes]:
        place = ["--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket", "--quiet"]
        tuning = ["--setParameter=enableTestCommands=1", "--setParameter=diagnosticDataCollectionEnabled=false"]
        with (self.folder / "log").open("wb") as log:
            return subprocess.Popen([*self.command, *place, *tuning], stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.process = self.start()

    def has_role(self, role: str) -> bool:
        try:
            return bool(self.client.admin.command("hello").get(role))
        except PyMongoError:
            return False

    def wait_until_up(self) -> None:
        patiently("the server answers", lambda: self.client.admin.command("ping"))


def mongod(folder: Path, *options: str) -> Server:
    return Server(folder, "mongod", f"--dbpath={folder}", *MONGOD_OPTIONS, *options)


class Cluster(ABC):
    # All of its processes, and those that a client connects to.
    servers: list[Server]
    entrances: list[Server]
    uri_options = ""
    # What the servers hold for certain, and not on a member that only believes it is primary.
    certain_read = "linearizable"

    @abstractmethod
    def initiate(self) -> None: ...

    @abstractmethod
    def kill_primary(self, rng: random.Random) -> None: ...

    def step_down(self, rng: random.Random) -> None:
        raise NotImplementedError

    def place(self, database: str, shard: int) -> None:  # noqa: B027 - only shards give a choice
        pass

    @property
    def ports(self) -> list[int]:
        return [server.port for server in self.entrances]

    def uri(self, ports: list[int]) -> str:
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        return f"mongodb://{hosts}/?heartbeatFrequencyMS=500{self.uri_options}"

    def primary(self) -> Server:
        def find() -> Server | None:
            return next((server for server in self.entrances if server.has_role("isWritablePrimary")), None)

        return patiently("there is a primary", find)

    def wait_until_whole(self) -> None:
        self.primary()

    def stop(self) -> None:
        for server in self.servers:
            server.kill()


class Standalone(Cluster):
    certain_read = "local"

    def __init__(self, folder: Path) -> None:
        self.servers = self.entrances = [mongod(folder / "mongodb")]

    def initiate(self) -> None:
        self.wait_until_whole()

    def kill_primary(self, rng: random.Random) -> None:
        self.servers[0].restart()


class ReplicaSet(Cluster):
    def __init__(self, folder: Path, name: str = "chaos", size: int = 3, *options: str) -> None:
        self.name, self.uri_options = name, f"&replicaSet={name}"
        self.servers = self.entrances = [
            mongod(folder / f"{name}-{number}", f"--replSet={name}", *options) for number in range(size)
        ]

    @property
    def seed_list(self) -> str:
        return f"{self.name}/{','.join(server.address for server in self.servers)}"

    def initiate(self) -> None:
        for server in self.servers:
            server.wait_until_up()
        members = [{"_id": number, "host": server.address} for number, server in enumerate(self.servers)]
        settings = {"electionTimeoutMillis": 2_000, "heartbeatIntervalMillis": 300, "catchUpTimeoutMillis": 500}
        self.servers[0].client.admin.command(
            "replSetInitiate", {"_id": self.name, "members": members, "settings": settings}
        )
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        def followers() -> int:
            return sum(server.has_role("secondary") for server in self.servers)

        patiently("the other members follow", lambda: followers() == len(self.servers) - 1)
        self.primary()

    def step_down(self, rng: random.Random) -> None:
        old = self.primary()
        with suppress(PyMongoError):
            old.client.admin.command("replSetStepDown", 1, secondaryCatchUpPeriodSecs=0, force=True)
        self.call_election(old)

    def kill_primary(self, rng: random.Random) -> None:
        old = self.primary()
        old.restart()
        self.call_election(old)

    def call_election(self, old: Server) -> None:
        """It only saves the wait for the election timeout, so it need not succeed."""
        for server in self.servers:
            with suppress(PyMongoError):
                if server is not old and server.client.admin.command("replSetStepUp"):
                    return


class Shards(Cluster):
    """Each replica set has one member, since two cores cannot carry more."""

    NAMES = ("a", "b")

    def __init__(self, folder: Path) -> None:
        # A chunk cannot return to a shard that still has its orphans.
        options = ["--shardsvr", "--setParameter=orphanCleanupDelaySecs=1"]
        self.shards = [ReplicaSet(folder, name, 1, *options) for name in self.NAMES]
        self.config = ReplicaSet(folder, "config", 1, "--configsvr")
        self.folder, self.servers = folder, [part.servers[0] for part in (self.config, *self.shards)]

    def initiate(self) -> None:
        self.config.initiate()
        mongos = Server(self.folder / "mongos", "mongos", f"--configdb={self.config.seed_list}")
        self.servers.append(mongos)
        self.entrances = [mongos]
        for shard in self.shards:
            shard.initiate()
        mongos.wait_until_up()
        for shard in self.shards:
            mongos.client.admin.command("addShard", shard.seed_list, name=shard.name)

    def place(self, database: str, shard: int) -> None:
        admin = self.entrances[0].client.admin
        patiently("it has a shard", lambda: admin.command("enableSharding", database, primaryShard=self.NAMES[shard]))

    def wait_until_whole(self) -> None:
        for shard in self.shards:
            shard.wait_until_whole()

    def step_down(self, rng: random.Random) -> None:
        rng.choice(self.shards).step_down(rng)

    def kill_primary(self, rng: random.Random) -> None:
        rng.choice(self.shards).kill_primary(rng)
