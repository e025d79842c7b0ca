"""How the application differs on a TTL collection, a time series and a sharded collection."""

import random
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import bson
from cluster import Shards, patiently
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern
from workload import Key, Workload

# Of recent documents, about as many as are written in one TTL.
STILL_LIVE = 600


class TtlWorkload(Workload):
    retain = timedelta(seconds=10)
    expiry = "ttl"

    def create(self) -> None:
        seconds = int(self.retain.total_seconds())
        patiently("the TTL exists", lambda: self.collection.create_index("at", expireAfterSeconds=seconds))

    def drained_through(self) -> datetime:
        """Every write is judged only once TTL has had its chance to take it."""
        return datetime.now(UTC)

    def about_to_expire(self) -> datetime:
        """Some are past it already, and last only until the monitor's next pass."""
        return datetime.now(UTC) - self.retain + timedelta(seconds=self.rng.uniform(-1, 3))

    def new_time(self) -> datetime | str:
        times = [datetime.now(UTC), self.about_to_expire(), self.young(), "yesterday"]
        return self.rng.choices(times, [85, 10, 3, 2])[0]

    def edited_time(self) -> datetime:
        return self.rng.choice([datetime.now(UTC), self.about_to_expire(), self.young()])

    def take_editable(self) -> Key | None:
        """Half of the time, the one nearest to expiry of a few."""
        del self.editable[:-STILL_LIVE]
        expired = datetime.now(UTC) - self.retain - timedelta(seconds=1)
        drawn = self.rng.sample(self.editable, min(self.rng.choice([1, 20]), len(self.editable)))
        dated = [(at, key) for key in drawn if (at := self.expected[key].versions[0]["at"]) > expired]
        if not dated:
            return None
        _, key = min(dated)
        self.editable.remove(key)
        return key


class SeriesWorkload(Workload):
    """Measurements cannot be edited. What changes a bucket is a late one that joins it."""

    can_change_database = False

    def create(self) -> None:
        database, name = self.collection.database, self.collection.name
        options = {"timeField": "at", "metaField": "customer"}
        patiently(
            "the time series exists",
            lambda: name in database.list_collection_names() or database.command("create", name, timeseries=options),
        )
        # Far enough back that it never reaches retention.
        self.frontier = min(self.frontier, datetime.now(UTC) - timedelta(days=300))

    def new_time(self) -> datetime:
        # An hour on, a bucket is left alone, and can be deleted.
        self.frontier += timedelta(seconds=self.rng.choices([0, 1, 3_600], [20, 20, 1])[0])
        late = self.frontier - timedelta(hours=self.rng.uniform(0, 3))
        return self.rng.choices([self.frontier, late, self.young()], [85, 14, 1])[0]

    def take_editable(self) -> None:
        return None

    def form_of(self, raw: bytes) -> bytes:
        """A time series does not keep the order of fields."""
        return bson.encode(dict(sorted(bson.decode(raw).items())))


class ShardedWorkload(Workload):
    can_change_database = False
    migrations = 0

    def create(self) -> None:
        super().create()
        admin, namespace = self.collection.database.client.admin, self.collection.full_name
        patiently("it is sharded", lambda: admin.command("shardCollection", namespace, key={"customer": 1}))
        for customer in (2, 5):
            # It only makes the chunks smaller, and fails if a retry finds it done.
            with suppress(PyMongoError):
                admin.command("split", namespace, middle={"customer": customer})

    def migrate(self, rng: random.Random) -> None:
        client, namespace = self.collection.database.client, self.collection.full_name
        config = client.get_database("config", read_concern=ReadConcern("majority"))
        # It fails while the collection is away, or a shard is down.
        with suppress(PyMongoError):
            entry = config.collections.find_one({"_id": namespace})
            if chunks := entry and list(config.chunks.find({"uuid": entry["uuid"]})):
                chunk = rng.choice(chunks)
                other = next(name for name in Shards.NAMES if name != chunk["shard"])
                client.admin.command("moveChunk", namespace, bounds=[chunk["min"], chunk["max"]], to=other)
                self.migrations += 1


def migrate_all_along(workloads: list[ShardedWorkload], rng: random.Random, stop: threading.Event) -> None:
    """A shard takes part in one migration at a time, so one thread serves all collections."""
    while workloads and not stop.wait(1):
        rng.choice(workloads).migrate(rng)
