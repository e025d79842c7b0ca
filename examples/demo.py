"""A tour of retentiond on a throwaway MongoDB. Run it with ./dev demo."""

import argparse
import http.client
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bson import CodecOptions
from bson.raw_bson import RawBSONDocument
from gridfs import GridFSBucket
from local_mongodb import Document, Server, background, free_port, is_listening, replica_set, workspace
from pymongo.collection import Collection
from pymongo.database import Database

NOW = datetime.now(UTC)
SECONDS_PER_DAY = 86_400
SHOWN_METRICS = ("mongodb_up", "overdue_documents", "never_expiring_documents", "findings", "deleted_documents_total")


def heading(text: str) -> None:
    print(f"\n== {text}\n")


def spread(count: int, days: int) -> list[Document]:
    """Documents created at even steps over the last `days`."""
    return [{"number": n, "createdAt": NOW - timedelta(days=days * n / count)} for n in range(count)]


def receipt(order: Document) -> bytes:
    return f"Receipt for order {order['number']}: {order['cents']} cents".encode()


def add_orders(shop: Database[Document], count: int) -> None:
    """Each has two items, and every tenth a receipt in GridFS."""
    orders = [
        order | {"status": "closed" if n % 50 else "open", "customer": f"c{n % 400}", "cents": n * 37 % 20_000}
        for n, order in enumerate(spread(count, days=180))
    ]
    for order in orders[1::10]:
        order["receiptId"] = GridFSBucket(shop, "receipts").upload_from_stream("receipt.txt", receipt(order))
    shop.orders.insert_many(orders)
    shop.items.insert_many({"orderId": order["_id"], "line": line} for order in orders for line in (1, 2))


def seed(server: Server) -> None:
    shop, web = server.client.shop, server.client.web
    dated_by_text = [cart | {"createdAt": cart["createdAt"].isoformat()} for cart in spread(120, days=300)]
    for collection, documents, ttl_days, story in [
        (shop.sessions, spread(500, days=20), 30, "healthy"),
        (shop.carts, spread(300, days=20) + dated_by_text, 30, "some dates are strings, which TTL ignores"),
        (web.clicks, spread(2_000, days=60), None, "the TTL index was never created"),
        (web.searches, spread(800, days=100), 365, "the TTL is a year instead of 30 days"),
        (shop.invoices, spread(200, days=300), 365, "must be kept, but has a TTL index"),
    ]:
        options = {"expireAfterSeconds": ttl_days * SECONDS_PER_DAY} if ttl_days else {}
        collection.create_index("createdAt", **options)
        collection.insert_many(documents)
        print(f"{collection.full_name:14} {len(documents):6} documents: {story}")
    for collection, field in [(shop.orders, "createdAt"), (shop.orders, "receiptId"), (shop.items, "orderId")]:
        collection.create_index(field)
    add_orders(shop, 5_000)
    print(f"{'shop.orders':14} {shop.orders.count_documents({}):6} documents: closed ones move out after 90 days")
    print(f"{'shop.items':14} {shop.items.count_documents({}):6} documents: they go with their order, as receipts do")


def write_config(folder: Path, server: Server, port: int) -> Path:
    text = Path(__file__).with_name("demo.toml").read_text()
    text = text.replace("mongodb://127.0.0.1:27017/", server.uri).replace("127.0.0.1:9478", f"127.0.0.1:{port}")
    (folder / "archive").mkdir()
    config = folder / "retentiond.toml"
    config.write_text(text)
    return config


def retentiond(config: Path, arguments: str, expected_status: int = 0) -> None:
    print(f"$ retentiond {arguments}")
    # The log would repeat the findings of the audit, so it is shown only after a failure.
    command = ["retentiond", *shlex.split(arguments), "--config", str(config)]
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if result.returncode != expected_status:
        sys.exit(f"{result.stderr}error: expected exit status {expected_status}, got {result.returncode}")
    print()


def raw_documents(collection: Collection[Document], query: Document) -> set[bytes]:
    raw = collection.with_options(codec_options=CodecOptions(RawBSONDocument))
    return {bytes(document.raw) for document in raw.find(query)}


def archive_and_restore(config: Path, server: Server) -> None:
    shop = server.client.shop
    start, end = (f"{NOW - timedelta(days=days):%Y-%m-%d}T00:00:00Z" for days in (127, 120))
    week = {"$gte": datetime.fromisoformat(start), "$lt": datetime.fromisoformat(end)}
    originals = raw_documents(shop.orders, {"status": "closed", "createdAt": week})
    before = shop.orders.count_documents({})

    heading("Export, verify, then delete")
    retentiond(config, "run --once")
    retentiond(config, "archive list")
    retentiond(config, "archive verify")
    print(f"shop.orders went from {before} to {shop.orders.count_documents({})} documents.")

    heading("Restore one week, with its items and receipts")
    retentiond(config, f"archive restore --collection shop.orders --into-database restored --from {start} --to {end}")
    restored = server.client.restored
    receipts = GridFSBucket(restored, "receipts")
    filed = list(restored.orders.find({"receiptId": {"$exists": True}}))
    if raw_documents(restored.orders, {}) != originals or restored.items.count_documents({}) != 2 * len(originals):
        sys.exit("error: the restored orders differ from the originals")
    if any(receipts.open_download_stream(order["receiptId"]).read() != receipt(order) for order in filed):
        sys.exit("error: a restored receipt differs from the original")
    print(f"All {len(originals)} restored orders equal their originals, byte for byte, as do {len(filed)} receipts.")


def scrape(port: int) -> list[str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    return [line for line in lines if line.removeprefix("retentiond_").startswith(SHOWN_METRICS)]


def has_worked(port: int) -> bool:
    """Whether the old orders are gone, and an audit has seen that."""
    orders = {line.split("{")[0]: float(line.split()[-1]) for line in scrape(port) if 'collection="orders"' in line}
    return orders.get("retentiond_deleted_documents_total", 0) > 0 and orders.get("retentiond_overdue_documents") == 0


def run_daemon(config: Path, server: Server, port: int, keep: bool) -> None:
    heading("Add more old orders, start the daemon and read its metrics")
    add_orders(server.client.shop, 1_000)
    with background(["retentiond", "run", "--config", str(config)], config.with_name("retentiond.log")) as daemon:
        daemon.wait_until("the daemon has finished a cycle", lambda: is_listening(port) and has_worked(port))
        excerpt = [line for line in scrape(port) if 'collection=""' not in line]
        print(f"$ curl http://127.0.0.1:{port}/metrics    (an excerpt)", *excerpt, sep="\n")
        if keep:
            heading("Still running: explore from another terminal. Ctrl-C stops and removes everything")
            print(f"Metrics  http://127.0.0.1:{port}/metrics\nMongoDB  {server.uri}\nLog      {daemon.log}")
            print(f"Try      {shutil.which('retentiond')} audit --config {config}")
            print(f"Reload   kill -HUP {daemon.process.pid}")
            daemon.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave MongoDB and the daemon running until Ctrl-C")
    keep = parser.parse_args().keep
    sys.stdout.reconfigure(line_buffering=True)  # keeps this script's lines in order with those of its children
    with workspace() as folder, replica_set(folder, "--wiredTigerCacheSizeGB=0.5") as server:
        heading(f"Seed a throwaway MongoDB at {server.uri}")
        seed(server)
        port = free_port()
        config = write_config(folder, server, port)
        heading("Audit it against examples/demo.toml")
        retentiond(config, "check")
        retentiond(config, "audit", expected_status=1)
        archive_and_restore(config, server)
        run_daemon(config, server, port, keep)
    print("\nStopped MongoDB and the daemon, and removed their folder.")


if __name__ == "__main__":
    main()
