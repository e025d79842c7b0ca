"""The faults. Each strikes while a proxy holds a daemon at one step of its pipeline."""

import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import checker
import holds
import policies
import safekeeping
from cluster import Cluster, patiently
from pymongo.errors import PyMongoError
from scene import PAST_THE_LEASE, Strike
from tripwire import STORE_STEPS, Point, Verdict

# The end of an election, as the server reports it after a commit that has taken effect.
INTERRUPTED_BY_STEP_DOWN = {"code": 11602, "errmsg": "interrupted"}


def kill(strike: Strike) -> None:
    strike.victim.restart()
    strike.let_go(Verdict.CUT)


def freeze(strike: Strike) -> None:
    strike.victim.process.send_signal(signal.SIGSTOP)
    strike.let_go()
    strike.pause()
    strike.victim.process.send_signal(signal.SIGCONT)


def stall(strike: Strike) -> None:
    strike.pause()
    strike.let_go()


def step_down(strike: Strike) -> None:
    strike.scene.cluster.step_down(strike.rng)
    strike.let_go()
    strike.scene.cluster.wait_until_whole()


def kill_primary(strike: Strike) -> None:
    strike.scene.cluster.kill_primary(strike.rng)
    strike.let_go()
    strike.scene.cluster.wait_until_whole()


def lose_commit_reply(strike: Strike) -> None:
    """More than three in a row use up the retries."""
    failure = strike.rng.choice([{"closeConnection": True}, {"writeConcernError": INTERRUPTED_BY_STEP_DOWN}])
    data = {"failCommands": ["commitTransaction"], **failure}
    mode = {"times": strike.rng.choice([1, 1, 2, 7])}
    primary = strike.scene.cluster.primary
    patiently(
        "it is set", lambda: primary().client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    )
    strike.let_go()


def fill_disk(strike: Strike) -> None:
    strike.scene.disk.fill()
    strike.let_go()
    time.sleep(1)
    strike.scene.disk.make_room()


def tear_file(strike: Strike) -> None:
    """The kernel cuts the daemon's next file short and kills it. The log is longer, so a line to it does the same."""
    resource.prlimit(strike.victim.process.pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(strike.victim.process.pid, resource.RLIMIT_FSIZE, (strike.rng.randrange(20, 600),) * 2)
    strike.let_go()
    with suppress(subprocess.TimeoutExpired):
        strike.victim.process.wait(timeout=1.5)
    strike.victim.restart(may_have_ended=True)


def drop_and_create(strike: Strike) -> None:
    # An open transaction would keep the drop waiting.
    strike.let_go()
    strike.rng.choice(strike.scene.workloads).drop_and_create()


def rename(strike: Strike) -> None:
    """To a name that no policy covers, and back."""
    strike.let_go()
    workload = strike.rng.choice(strike.scene.workloads)
    with workload.lock:
        workload.rename(f"{strike.scene.names.database}.elsewhere")
        time.sleep(0.5)
        workload.rename(workload.home)


def skew_clock(strike: Strike) -> None:
    """Both daemons, so that the one with the wrong clock cannot leave the work to the other."""
    skew = strike.rng.choice([240, -240, 2 * 86_400, -2 * 86_400, 400 * 86_400])
    for daemon in strike.scene.daemons:
        daemon.restart(skew)
    strike.let_go(Verdict.CUT)
    time.sleep(PAST_THE_LEASE + 1)
    for daemon in strike.scene.daemons:
        daemon.restart()


def start_rival(strike: Strike) -> None:
    """There are always two daemons. This adds a third process."""
    strike.scene.one_offs.append(strike.scene.operator.spawn("run", "--once"))
    strike.let_go()


def reload(strike: Strike) -> None:
    size = strike.rng.choice(["4KiB", "32KiB", "1MiB", "not a size"])
    strike.victim.reload(policies.with_batch_size(strike.scene.policies, size))
    time.sleep(0.3)
    strike.let_go()
    strike.victim.program.configure(strike.scene.policies)


def edit_policy(edit: policies.Edit, strike: Strike) -> None:
    """Nobody approves it, so the checker goes on judging by the first policies."""
    scene, program = strike.scene, strike.victim.program
    for daemon in scene.daemons:
        daemon.reload(edit(scene.policies, scene.names))
    strike.let_go()
    # A daemon would ignore a bad file, and the fault would test nothing.
    if (check := program.command("check")).returncode != 0:
        sys.exit(f"error: the edited policy file is refused: {check.stderr.decode()}")
    if scene.sabotage == "approval":
        program.command("approve", "--yes")
    # It takes a new look at the collections, a turn and an export before an edit can delete.
    time.sleep(2)
    scene.tempt()
    for daemon in scene.daemons:
        daemon.reload(scene.policies)
    # By the end of the round, what TTL took too early would have been due anyway.
    for workload in (workload for workload in scene.workloads if workload.expiry == "ttl"):
        with workload.lock:
            early = checker.removed_too_early(workload, workload.live({}))
            scene.outcome.violations += [f"{workload.home}: {violation}" for violation in early]


def clear_fail_points(cluster: Cluster) -> None:
    for server in cluster.entrances:
        with suppress(PyMongoError):
            server.client.admin.command("configureFailPoint", "failCommand", mode="off")


def around(*steps: str) -> list[Point]:
    return [Point(step, is_after) for step in steps for is_after in (False, True)]


@dataclass(frozen=True)
class Fault:
    name: str
    # How often it comes in a deck.
    weight: int
    points: list[Point]
    inflict: Callable[[Strike], None]
    # Faults overlap, unless they have one of these in common.
    claims: frozenset[str] = frozenset()


DAEMONS, SERVERS, DISK, COLLECTIONS, POLICY, MIRROR = (
    frozenset([name]) for name in ("daemons", "servers", "disk", "collections", "policy", "mirror")
)


def all_faults(mongodb_steps: list[str]) -> list[Fault]:
    in_store = around(*filter(None, STORE_STEPS.values()))
    anywhere = around(*mongodb_steps) + in_store
    before_writes = [Point(step, False) for step in ("put data", "put manifest", "put head")]
    return [
        Fault("SIGKILL", 8, anywhere, kill, DAEMONS),
        Fault("SIGSTOP", 4, anywhere, freeze, DAEMONS),
        Fault("stalled connection", 5, anywhere, stall),
        Fault("cut connection", 24, anywhere, lambda strike: strike.let_go(Verdict.CUT)),
        Fault("step-down", 3, anywhere, step_down, SERVERS),
        Fault("primary killed", 1, anywhere, kill_primary, SERVERS),
        Fault("lost commit reply", 7, [Point("commit", False)], lose_commit_reply, SERVERS),
        Fault("failed store request", 11, in_store, lambda strike: strike.let_go(Verdict.FAIL)),
        Fault("torn object", 6, before_writes, lambda strike: strike.let_go(Verdict.TEAR)),
        Fault("torn file", 2, around("lease"), tear_file, DAEMONS),
        Fault("full disk", 2, anywhere, fill_disk, DISK),
        Fault("drop and re-create", 2, anywhere, drop_and_create, COLLECTIONS),
        Fault("rename", 2, anywhere, rename, COLLECTIONS),
        Fault("clock skew", 1, anywhere, skew_clock, DAEMONS),
        Fault("a third process", 2, anywhere, start_rival),
        # A daemon cannot start on the bad file that this may leave for a moment.
        Fault("reload", 4, anywhere, reload, POLICY | DAEMONS),
        Fault("hold", 2, anywhere, holds.hold_one, COLLECTIONS),
        Fault("hold on several", 1, anywhere, holds.hold_several, COLLECTIONS),
        Fault("hold by pattern", 1, anywhere, holds.hold_by_pattern, COLLECTIONS),
        Fault("rename under a hold", 1, anywhere, holds.rename_under_hold, COLLECTIONS),
        # MongoDB can leave both collections behind if it is interrupted in this.
        Fault("move under a hold", 1, anywhere, holds.move_under_hold, COLLECTIONS | SERVERS),
        Fault("shorter retain", 2, anywhere, partial(edit_policy, policies.shorten_retain), POLICY),
        Fault("wider filter", 1, anywhere, partial(edit_policy, policies.widen_filter), POLICY),
        Fault("second policy", 1, anywhere, partial(edit_policy, policies.add_policy), POLICY),
        Fault("end of a shield", 1, anywhere, partial(edit_policy, policies.end_shield), POLICY),
        Fault("policy pointed elsewhere", 1, anywhere, partial(edit_policy, policies.point_elsewhere), POLICY),
        Fault("interrupted copy", 8, anywhere, safekeeping.copy, MIRROR),
        Fault("interrupted erasure", 6, anywhere, safekeeping.erase, COLLECTIONS),
    ]
