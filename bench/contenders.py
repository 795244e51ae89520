"""Starts the programs that are compared, and times them in turn on one case."""

import json
import math
import os
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PASSES = 2
ROUNDS = 5
TOLERANCE = 2e-3

# With glibc's defaults, LibTorch and JAX give large blocks back and fault them in again each step.
PEER_SETTINGS = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "OMP_PROC_BIND": "true",
}


class Contender:
    """A program that answers lines of JSON. Several with one name count as their fastest."""

    def __init__(self, name: str, command: Sequence[str], settings: dict[str, str]) -> None:
        self.name = name
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        )

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} stopped with status {self.process.wait()}.")
        return dict(json.loads(line))

    def close(self) -> None:
        self.process.communicate()


@dataclass
class Result:
    case: dict[str, Any]
    seconds: dict[str, float]
    peak_bytes: dict[str, float]

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over Spool's."""
        peers = [seconds for name, seconds in self.seconds.items() if name != "Spool"]
        return min(peers) / self.seconds["Spool"] if peers else None


def race(case: dict[str, Any], contenders: Sequence[Contender], seconds: float) -> Result:
    """Checks the contenders against the first, then gives each the best median of its passes."""
    answers = {contender: contender.ask({"case": case}) for contender in contenders}
    expected = answers[contenders[0]]["check"]
    entrants = [contender for contender in contenders if answers[contender]]
    result = Result(case, {}, {})
    for contender in entrants:
        check = answers[contender]["check"]
        if not all(abs(a - b) < TOLERANCE for a, b in zip(check, expected, strict=True)):
            raise SystemExit(f"{case['text']}: {contender.name} gives {check}, not {expected}.")
        if peak := answers[contender].get("peak_bytes"):
            result.peak_bytes.setdefault(contender.name, peak)

    for contender in entrants * PASSES:
        best = result.seconds.get(contender.name, math.inf)
        peers = [time for name, time in result.seconds.items() if name != "Spool"]
        hopeless = 4 * min(peers) if peers and contender is not entrants[0] else math.inf
        if best > hopeless and best != math.inf:
            continue
        # Threads that have slept need a while to spread over the cores again.
        time = contender.ask({"seconds": 3 * seconds})["seconds"]
        if time <= hopeless:
            rounds = range(ROUNDS if time < seconds else 1)
            time = statistics.median(contender.ask({"seconds": seconds})["seconds"] for _ in rounds)
        result.seconds[contender.name] = min(best, time)
    return result
