"""A round's names and policies, and the edits that would delete more if they were approved."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from local_mongodb import Document
from workload import CUSTOMERS, OUTSIDER, Workload

# By name, which is that of the collection.
type Policies = dict[str, Document]

ON_DISK, IN_BUCKET, UNSHARDED = "events_disk", "events_bucket", "events_unsharded"
# Old documents lie in these two all along, and must stay.
SHIELDED, UNCOVERED = f"{ON_DISK}_shielded", "uncovered"


@dataclass(frozen=True)
class Names:
    round: str

    @property
    def database(self) -> str:
        return f"{self.round}_app"

    @property
    def annex(self) -> str:
        """Another database that the patterns cover."""
        return f"{self.round}_annex"

    @property
    def control(self) -> str:
        return f"{self.round}-control"


def policy_of(names: Names, workload: Workload) -> Document:
    """Under TTL it leaves every default as it is."""
    policy = {
        "collections": [f"{names.round}_*.{workload.collection.name}*"],
        "expiry": workload.expiry,
        "time_field": "at",
        "retain": f"{workload.retain // timedelta(seconds=1)}s",
        "archive": workload.archive,
    }
    if workload.expiry == "managed":
        policy |= {"delete": True, "batch_age": "0s", "batch_size": "32KiB"}
    if workload.has_filter:
        policy["filter"] = json.dumps({"customer": {"$in": list(CUSTOMERS)}})
    return policy | workload.policy_keys()


def first_policies(names: Names, workloads: list[Workload]) -> Policies:
    policies = {workload.collection.name: policy_of(names, workload) for workload in workloads}
    if policies[ON_DISK]["expiry"] == "managed":
        policies["shield"] = {"collections": [f"{names.database}.{SHIELDED}"], "expiry": "never"}
    return policies


def toml_value(value: object) -> str:
    """These strings and booleans are written alike in JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml_value(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(toml_value, value))}]" if isinstance(value, list) else json.dumps(value)


def as_toml(policies: Policies) -> str:
    tables = ({"name": name} | policy for name, policy in policies.items())
    return "".join(
        "\n[[policy]]\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in table.items()) for table in tables
    )


type Edit = Callable[[Policies, Names], Policies]


def shorten_retain(policies: Policies, _: Names) -> Policies:
    seconds = int(policies[IN_BUCKET]["retain"].removesuffix("s"))
    return policies | {IN_BUCKET: policies[IN_BUCKET] | {"retain": f"{seconds // 2}s"}}


def widen_filter(policies: Policies, _: Names) -> Policies:
    return policies | {ON_DISK: {key: value for key, value in policies[ON_DISK].items() if key != "filter"}}


def add_policy(policies: Policies, _: Names) -> Policies:
    return policies | {"outsider": policies[ON_DISK] | {"filter": json.dumps({"customer": OUTSIDER})}}


def end_shield(policies: Policies, _: Names) -> Policies:
    return {name: policy for name, policy in policies.items() if name != "shield"}


def point_elsewhere(policies: Policies, names: Names) -> Policies:
    return policies | {IN_BUCKET: policies[IN_BUCKET] | {"collections": [f"{names.database}.{UNCOVERED}"]}}


def with_batch_size(policies: Policies, size: str) -> Policies:
    return {name: policy | ({"batch_size": size} if "archive" in policy else {}) for name, policy in policies.items()}
