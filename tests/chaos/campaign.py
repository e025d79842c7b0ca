"""A seeded fault campaign against two daemons, MongoDB in one of several shapes, and two stores."""

import argparse
import random
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import sabotage
from faults import Fault, all_faults
from local_mongodb import workspace
from outcome import Outcome
from policies import Names
from rounds import Stage
from schedule import plan
from shapes import SHAPES
from stores import DISK_BYTES, Bucket, Disk, in_memory

FAULTS_IN_A_ROUND = 250


def run(options: argparse.Namespace, binary: str, faults: list[Fault]) -> Outcome:
    shape, started = SHAPES[options.shape], time.monotonic()
    with ExitStack() as stack:
        folder = stack.enter_context(workspace())
        # A copy, so that a build meanwhile cannot change the program between two restarts.
        program = Path(shutil.copy(binary, folder / "retentiond"))
        # A killed process loses nothing that the kernel has, so a real disk would only add waiting.
        memory = stack.enter_context(in_memory(folder / "servers"))
        disk = Disk(stack.enter_context(in_memory(folder / "disk", "-o", f"size={DISK_BYTES}")))
        stack.callback((cluster := shape.cluster(memory)).stop)
        stack.callback((bucket := Bucket(memory)).stop)
        cluster.initiate()
        bucket.create()
        stage = Stage(program, folder, shape, cluster, bucket, disk, options.sabotage)
        stack.callback(stage.client.close)
        planned = plan(faults, options.seed)
        for done in range(0, options.faults, FAULTS_IN_A_ROUND):
            names = Names(f"round{done // FAULTS_IN_A_ROUND}")
            try:
                count = min(FAULTS_IN_A_ROUND, options.faults - done)
                stage.play(names, f"{options.seed}-{names.round}", planned, count)
            finally:
                for log in stage.logs(names) if options.logs else []:
                    shutil.copy(log, options.logs)
            seconds = time.monotonic() - started
            print(f"{names.round}: {stage.outcome.struck.total()} faults so far, in {seconds:.0f} s", flush=True)
            if stage.outcome.violations:
                for log in [] if options.logs or options.sabotage else stage.logs(names):
                    print(f"--- the end of {log.name} ---\n{log.read_text()[-2000:]}")
                break
            stage.clear(names)
        return stage.outcome


def publish(outcome: Outcome, shape: str, faults: list[Fault]) -> None:
    print(*outcome.fault_lines({fault.name: len(fault.points) for fault in faults}), sep="\n")
    print(f"{outcome.writes:,} acknowledged writes, {outcome.archived:,} documents archived")
    print(f"{outcome.removed:,} documents removed while faults struck")
    print(f"{outcome.holds} holds, over {outcome.held:,} documents")
    if shape == "sharded":
        print(f"{outcome.migrations} chunk migrations")
    if shape == "ttl":
        print(f"{outcome.gaps} gaps, over {outcome.in_gaps:,} documents; {outcome.idle_gaps} of them hold no loss")
        print(f"{outcome.excused:,} lost documents excused by a gap")
    print(*outcome.violation_lines(), sep="\n")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    kinds = [fault.name for fault in all_faults([])]
    parser.add_argument("--shape", choices=SHAPES, default="replica-set", help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=1_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--only", nargs="+", choices=kinds, metavar="KIND", help=f"of these: {', '.join(kinds)}")
    parser.add_argument("--without", nargs="+", choices=kinds, metavar="KIND", default=[], help="all kinds but these")
    parser.add_argument("--sabotage", choices=[*sabotage.CUTS, *sabotage.TRICKS], help="do this harm; expect a loss")
    parser.add_argument("--binary", metavar="PATH", help="run this program, and build nothing")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the daemons' logs there")
    return parser


def main() -> None:
    options = parser().parse_args()
    faults = [fault for fault in SHAPES[options.shape].faults if fault.name in (options.only or [fault.name])]
    faults = [fault for fault in faults if fault.name not in options.without]
    if not faults:
        parser().error(f"none of these faults can strike the shape {options.shape}")
    if options.binary and options.sabotage in sabotage.CUTS:
        parser().error(f"--sabotage {options.sabotage} builds a program of its own")
    wanted = sabotage.build(options.sabotage) if options.sabotage in sabotage.CUTS else options.binary or "retentiond"
    if not (binary := shutil.which(wanted)):
        parser().error(f"{wanted} is not a program")
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)

    print(f"{options.shape}, seed {options.seed}", flush=True)
    outcome = run(options, binary, faults)
    publish(outcome, options.shape, faults)
    if options.sabotage:
        if not any(" is gone" in violation for violation in outcome.violations):
            sys.exit("error: the checker did not catch the sabotage")
    elif outcome.violations:
        sys.exit(f"error: the campaign failed; --seed {options.seed} plans the same faults")
    elif not outcome.archived or (options.shape == "sharded" and not outcome.migrations):
        sys.exit("error: nothing was archived, or no chunk moved, so the campaign shows nothing")


if __name__ == "__main__":
    main()
