"""Judges what is left against what the application was told, with no code of retentiond's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import bson
from batches import Copy
from bson.datetime_ms import DatetimeMS
from bson.raw_bson import RawBSONDocument
from local_mongodb import Document
from workload import OUTSIDER, RAW, Key, Workload, key_of


def millis(time: str) -> int:
    """The control database has ISO 8601, or a count of milliseconds beyond the years that it can express."""
    return int(time.removesuffix("ms")) if time.endswith("ms") else int(DatetimeMS(datetime.fromisoformat(time)))


@dataclass(frozen=True)
class Gap:
    namespace: str
    millis: range

    @classmethod
    def recorded_as(cls, gap: Document) -> Self:
        return cls(gap["namespace"], range(millis(gap["from"]), millis(gap["to"])))

    def covers(self, workload: Workload, document: Document) -> bool:
        return self.namespace in workload.namespaces and int(DatetimeMS(document["at"])) in self.millis


@dataclass
class Findings:
    violations: list[str] = field(default_factory=list)
    in_gaps: int = 0
    excused: int = 0
    gaps_with_losses: set[Gap] = field(default_factory=set)


def removed_too_early(workload: Workload, live: dict[Key, bytes]) -> Iterator[str]:
    for key, expectation in workload.expected.items():
        if key not in live and not expectation.may_be_absent and not any(map(workload.may_go, expectation.versions)):
            is_outside = workload.has_filter and expectation.versions[0]["customer"] == OUTSIDER
            why = "outside the filter" if is_outside else "young, undated or the child of a live parent"
            yield f"{key} is gone, though it is {why}"


def shortfall(version: Document, copy: bytes | None) -> str:
    if copy is None:
        return "the archive has no copy"
    if bson.decode(copy) == bson.decode(bson.encode(version)):
        return "its newest copy differs in a number's type"
    return "its newest copy is another version"


def judge(workload: Workload, live: dict[Key, bytes], copies: list[Copy], gaps: list[Gap]) -> Findings:
    """Each document's last version is live, or the newest in the archive, or was taken by TTL in a recorded gap."""
    findings, form_of = Findings(list(removed_too_early(workload, live))), workload.form_of
    newest = {(key_of(copy.document), copy.document["at"]): bytes(copy.document.raw) for copy in copies}

    def copy_of(version: Document) -> bytes | None:
        return newest.get((key_of(version), RawBSONDocument(bson.encode(version))["at"]))

    def is_archived(version: Document) -> bool:
        return (copy := copy_of(version)) is not None and form_of(copy) == form_of(bson.encode(version))

    for key, expectation in workload.expected.items():
        if key in live:
            if form_of(live[key]) not in [form_of(bson.encode(version)) for version in expectation.versions]:
                findings.violations.append(f"{key} is live in a version that was replaced")
            continue
        due = list(filter(workload.may_go, expectation.versions))
        if expectation.may_be_absent or not due:
            continue
        excuses = {gap for gap in gaps for version in due if workload.expiry == "ttl" and gap.covers(workload, version)}
        findings.in_gaps += bool(excuses)
        if any(map(is_archived, due)):
            continue
        if excuses:
            findings.excused += 1
            findings.gaps_with_losses |= excuses
        else:
            dated = f"{key} of {due[0]['at']:%FT%T.%fZ}"
            findings.violations.append(f"{dated} is gone, and {shortfall(due[0], copy_of(due[0]))}")
    return findings


def doubles(copies: list[Copy]) -> Iterator[str]:
    """A time series has no unique key to keep a measurement from being archived in two buckets."""
    counts = Counter((copy.uuid, copy.namespace, key_of(copy.document), copy.document["at"]) for copy in copies)
    yield from (f"{key} is in the archive twice" for (_, _, key, _), count in counts.items() if count > 1)


def replaced_elsewhere(history: list[Copy], namespace: str) -> set[tuple[str, Key]]:
    """The documents whose last copy under `namespace` is followed by an edit under another name, even one undone."""
    last: dict[tuple[str, Key], bytes] = {}
    replaced = set()
    for copy in history:
        key, content = (copy.uuid, key_of(copy.document)), bytes(copy.document.raw)
        if copy.namespace == namespace:
            last[key] = content
            replaced.discard(key)
        elif last.get(key, content) != content:
            replaced.add(key)
    return replaced


def misreadings(
    output: bytes, current: list[Copy], history: list[Copy], namespace: str, *, is_unclear: bool
) -> Iterator[str]:
    """`output` is what `archive find` printed, and `is_unclear` whether it said that it could not tell versions apart.

    The application never uses an `_id` again, so only the last copy of each is current, whatever its time.
    """
    copies = [copy for copy in current if copy.namespace == namespace]
    found = Counter(bytes(document.raw) for document in bson.decode_all(output, RAW))
    last = {(copy.uuid, key_of(copy.document)): copy for copy in copies}
    expected = Counter(bytes(copy.document.raw) for copy in last.values())
    allowed = Counter(bytes(copy.document.raw) for copy in copies) if is_unclear else expected
    for document in found - allowed:
        yield f"find gives {key_of(RawBSONDocument(document))} twice, or in an old version"
    replaced = Counter(bytes(last[key].document.raw) for key in replaced_elsewhere(history, namespace))
    for document in expected - replaced - found:
        key = key_of(RawBSONDocument(document))
        own = (copy for copy in history if key_of(copy.document) == key)
        versions = [(copy.namespace, copy.uuid, copy.document["at"], copy.document.raw == document) for copy in own]
        yield f"find in {namespace} leaves out {key}; its copies, and whether each equals it: {versions}"
