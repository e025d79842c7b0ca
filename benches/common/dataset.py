"""Application events of realistic entropy: random ids, repeated field names, a few hot values and some free text."""

import itertools
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import bson
from local_mongodb import Document
from pymongo.collection import Collection

TIME_FIELD = "createdAt"
RETAIN = timedelta(days=90)
SPAN = timedelta(days=60)
KINDS = ["page_view"] * 6 + ["search", "search", "add_to_cart", "checkout", "login"]
COUNTRIES = ["US", "US", "US", "DE", "GB", "FR", "IN", "BR", "JP"]


def events(count: int, size_bytes: int, seed: int = 1) -> Iterator[Document]:
    """Events in time order, all past RETAIN. Those too small for every field lose the last ones."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("eeeaaoottiinnsshrdlcumwfgypb", k=rng.randint(2, 9))) for _ in range(5_000)]
    zipf = [1 / rank for rank in range(1, len(words) + 1)]
    prose = " ".join(rng.choices(words, zipf, k=4_000_000))
    start = datetime.now(UTC) - RETAIN - SPAN - timedelta(days=1)
    for number in range(count):
        created = start + SPAN * (number / count)
        event: Document = {
            "_id": bson.ObjectId(int(created.timestamp()).to_bytes(4) + number.to_bytes(8)),
            TIME_FIELD: created,
            "text": "",
            "kind": rng.choice(KINDS),
            "user": rng.randrange(200_000),
            "request": rng.randbytes(16).hex(),
            "path": f"/{rng.choice(words[:40])}/{rng.randrange(50_000)}",
            "client": {"ip": ".".join(map(str, rng.randbytes(4))), "country": rng.choice(COUNTRIES)},
            "milliseconds": round(rng.lognormvariate(3.5, 1), 2),
            "tags": rng.sample(words[:60], 3),
        }
        while (room := size_bytes - len(bson.encode(event))) < 0:
            event.popitem()
        offset = rng.randrange(len(prose) - room)
        event["text"] = prose[offset : offset + room]
        yield event


def load(collection: Collection[Document], count: int, size_bytes: int) -> None:
    """Replaces the collection with `count` events and a time index."""
    collection.drop()
    for batch in itertools.batched(events(count, size_bytes), max(1, 4_000_000 // size_bytes)):
        collection.insert_many(batch, ordered=False)
    collection.create_index(TIME_FIELD)
