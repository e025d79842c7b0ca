"""One daemon's way to MongoDB, through which its requests can be held and its connections cut."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

import bson
from cluster import lasting_port
from tripwire import FOLLOW_CHANGES, MONGODB_STEPS, UNPACK, Tripwire, Verdict

OP_MSG = 2013
# The header, the flags and the kind of the first section.
BODY_OFFSET = 21


def messages(connection: socket.socket) -> Iterator[bytes]:
    with connection.makefile("rb") as stream:
        while len(prefix := stream.read(4)) == 4:
            yield prefix + stream.read(int.from_bytes(prefix, "little") - 4)


def step_of(request: bytes) -> str | None:
    if int.from_bytes(request[12:16], "little") != OP_MSG:
        return None
    body = request[BODY_OFFSET:]
    command = bson.decode(body[: int.from_bytes(body[:4], "little")], bson.CodecOptions(datetime_conversion=4))
    name, target = next(iter(command.items()))
    collection = command.get("collection", target if isinstance(target, str) else "")
    # Only a cursor that waits for more, as a change stream's does, takes a time limit in `getMore`.
    if (name == "getMore" and "maxTimeMS" in command) or (name == "aggregate" and b"$changeStream" in request):
        return FOLLOW_CHANGES
    if name == "aggregate" and b"$_unpackBucket" in request:
        return UNPACK
    kind = collection.removeprefix("system.buckets.").split("_")[0]
    return MONGODB_STEPS.get((name, kind, "autocommit" in command))


class MongodbProxy:
    def __init__(self, daemon: int, members: list[int], tripwire: Tripwire) -> None:
        self.daemon, self.tripwire = daemon, tripwire
        self.routes = {member: lasting_port() for member in members}
        for member, port in self.routes.items():
            listener = socket.create_server(("127.0.0.1", port))
            threading.Thread(target=self.accept, args=(listener, member), daemon=True).start()

    def accept(self, listener: socket.socket, member: int) -> None:
        while True:
            client, _ = listener.accept()
            try:
                server = socket.create_connection(("127.0.0.1", member))
            except OSError:
                client.close()
                continue
            in_flight: list[str | None] = []
            for source, sink, is_reply in [(client, server, False), (server, client, True)]:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=(source, sink, in_flight, is_reply), daemon=True).start()

    def pump(self, source: socket.socket, sink: socket.socket, in_flight: list[str | None], is_reply: bool) -> None:
        with source, suppress(OSError, bson.InvalidBSON):
            for message in messages(source):
                if is_reply:
                    step, message = in_flight.pop() if in_flight else None, self.readdressed(message)
                else:
                    in_flight[:] = [step := step_of(message)]
                if self.tripwire.cross(self.daemon, step, is_after=is_reply) != Verdict.PASS:
                    break
                sink.sendall(message)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def readdressed(self, reply: bytes) -> bytes:
        """The driver connects to whichever members a reply names. All ports have five digits, so no length changes."""
        for member, port in self.routes.items():
            reply = reply.replace(b"127.0.0.1:%d" % member, b"127.0.0.1:%d" % port)
        return reply
