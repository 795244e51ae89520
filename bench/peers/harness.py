"""What every Python contender shares. ../harness.h is the same for C++."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Case = dict[str, Any]
Floats = NDArray[np.float32]

BATCHES = 8
CHECKED_STEPS = 3
LEARNING_RATE = 1e-3
INPUT, TARGET, GRADIENT, PROBE = range(1001, 1005)


@dataclass
class Trial:
    call: Callable[[], object]
    check: list[float]


def pattern(sizes: Sequence[int], salt: int, scale: float = 1) -> Floats:
    index = np.arange(1, math.prod(sizes) + 1, dtype=np.uint32)
    bits = index * np.uint32(2654435761) + np.uint32(salt * 40503)
    bits = (bits ^ (bits >> 15)) * np.uint32(2246822519)
    bits = (bits ^ (bits >> 13)) * np.uint32(3266489917)
    return np.asarray(((bits >> 8) / (1 << 23) - 1) * scale, np.float32).reshape(sizes)


def training_data(case: Case) -> tuple[Floats, NDArray[np.int64]]:
    """Inputs and targets, with the batches along the first axis."""
    uniform = (pattern([BATCHES, case["input"][0]], TARGET).astype(np.float64) + 1) / 2
    return pattern([BATCHES, *case["input"]], INPUT), (uniform * case["output"][1]).astype(np.int64)


def initial_state(case: Case) -> tuple[list[Floats], list[Floats]]:
    """Parameters and buffers, in PyTorch's order and layout."""
    parameters: list[Floats] = []
    buffers: list[Floats] = []
    salt = 0
    for layer in case["layers"]:
        if layer["type"] in ("conv", "linear"):
            sizes = [layer["out"], layer["in"] // layer["groups"], layer["kernel"]]
            scale = math.sqrt(1 / (sizes[1] * sizes[2]))
            parameters.append(pattern(sizes if layer["type"] == "conv" else sizes[:2], salt, scale))
            parameters.append(pattern(sizes[:1], salt + 1, scale))
            salt += 2
        elif layer["type"] == "bn":
            parameters += [np.full(layer["in"], value, np.float32) for value in (1, 0)]
            buffers += [np.full(layer["in"], value, np.float32) for value in (0, 1)]
    return parameters, buffers


def fingerprint(results: Iterable[Any]) -> list[float]:
    check = []
    for result in results:
        values = np.asarray(result, np.float64).ravel()
        size = math.sqrt(float(np.sum(values * values)) + 1e-30)
        check += [float(np.sum(values * pattern(values.shape, PROBE))) / size, math.log(size)]
    return check


def time_round(call: Callable[[], object], duration: float) -> float:
    start = time.perf_counter()
    calls = 0
    while (elapsed := time.perf_counter() - start) < duration or calls == 0:
        call()
        calls += 1
    return elapsed / calls


def serve(set_up: Callable[[Case], Trial | None]) -> None:
    """Answers compare.py. `set_up` gives None for a case that the contender sits out."""
    trial = None
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object] = {}
        if "case" in request:
            trial = None
            trial = set_up(request["case"])
            answer = {"check": trial.check} if trial else {}
        elif trial:
            answer = {"seconds": time_round(trial.call, request["seconds"])}
        print(json.dumps(answer), flush=True)
