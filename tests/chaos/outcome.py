"""What a campaign has counted, and its report."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tripwire import Point


@dataclass
class Outcome:
    struck: Counter[tuple[str, Point]] = field(default_factory=Counter)
    # Faults whose step no daemon reached in time.
    missed: Counter[str] = field(default_factory=Counter)
    writes: int = 0
    archived: int = 0
    # Documents that went while faults were striking, and not in the calm after them.
    removed: int = 0
    holds: int = 0
    held: int = 0
    migrations: int = 0
    gaps: int = 0
    # Gaps in which nothing was lost.
    idle_gaps: int = 0
    # Documents that went in a gap, and those of them whose last version is not archived.
    in_gaps: int = 0
    excused: int = 0
    violations: list[str] = field(default_factory=list)

    def fault_lines(self, points: dict[str, int]) -> Iterator[str]:
        for fault, planned in points.items():
            at = Counter({point: times for (name, point), times in self.struck.items() if name == fault})
            yield f"{at.total():5}  {fault}, at {len(at)} of {planned} points"
        yield f"{self.struck.total():5}  faults; {self.missed.total()} more were planned for a step that did not come"
        for step, times in self.missed.most_common():
            yield f"       {times} for {step}"

    def violation_lines(self) -> Iterator[str]:
        """One example of each kind, so that a flood of one hides no other."""
        kinds: dict[str, list[str]] = {}
        for violation in self.violations:
            kinds.setdefault(re.sub(r"\d+", "", violation), []).append(violation)
        yield f"{len(self.violations):,} violations"
        for first, *others in kinds.values():
            yield f"  {first}" + (f" (and {len(others):,} more like it)" if others else "")
