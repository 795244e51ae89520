"""Checks and times Spool beside its peers. Options that are not listed here choose the cases:
--suite, --case, --only and --seed (see spool_bench --help)."""

import argparse
import dataclasses
import itertools
import json
import os
import shlex
import statistics
import subprocess
from pathlib import Path
from typing import Any

from contenders import PEER_SETTINGS, Contender, Result, race
from roofline import roofline_svg

PEERS = ("libtorch", "compile", "jax")


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("--spool", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--prefix", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument(
        "--contender",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND"),
        help="a program of your own, built on bench/harness.h",
    )
    parser.add_argument("--seconds", type=float, default=0.05, help="of each round")
    parser.add_argument("--json", type=Path, help="write the results here")
    parser.add_argument("--roofline", type=Path, help="write an SVG plot here")
    return parser.parse_known_args()


def start(options: argparse.Namespace) -> list[Contender]:
    scripts = Path(__file__).parent / "peers"
    prefix = options.prefix
    threads = {1, int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))}
    commands = {
        "libtorch": [("LibTorch", [prefix / "build/libtorch_peer", count]) for count in threads],
        "compile": [("torch.compile", [prefix / "torch/bin/python", scripts / "torch_compile.py"])],
        "jax": [("JAX", [prefix / "venv/bin/python", scripts / "jax_jit.py"])],
    }
    return [
        Contender("Spool", [options.spool, "--serve"], {}),
        *(
            Contender(name, [str(word) for word in command], PEER_SETTINGS)
            for peer in options.peers
            for name, command in commands[peer]
        ),
        *(Contender(name, shlex.split(command), {}) for name, command in options.contender),
    ]


def describe(result: Result, peak: dict[str, float]) -> str:
    own = result.seconds["Spool"]
    flops, moved = result.case["flops"] / own, result.case["bytes"] / own
    speed = f"{flops / 1e9:6.1f} GFLOP/s {flops / peak['flops']:4.0%}"
    if moved / peak["bytes"] > flops / peak["flops"]:
        speed = f"{moved / 1e9:6.1f} GB/s    {moved / peak['bytes']:4.0%}"
    ratios = [f"{name} {s / own:5.2f}x" for name, s in result.seconds.items() if name != "Spool"]
    if "LibTorch" in result.peak_bytes:
        ratios.append(f"memory {result.peak_bytes['Spool'] / result.peak_bytes['LibTorch']:4.0%}")
    return "  ".join([f"{own * 1e6:11.1f} us", speed, *ratios, result.case["name"]])


def main() -> None:
    options, choice = parse_options()

    def query(*words: str) -> Any:
        done = subprocess.run([options.spool, *words], stdout=subprocess.PIPE, check=False)
        if done.returncode != 0:
            raise SystemExit(done.returncode)
        return json.loads(done.stdout)

    cases = query("--list", *choice)
    peak = query("--peak")
    print(f"Measured peaks: {peak['flops'] / 1e9:.0f} GFLOP/s, {peak['bytes'] / 1e9:.0f} GB/s.")
    print("A ratio is the peer's time over Spool's. Memory is Spool's peak over LibTorch's.")
    contenders = start(options)
    results = []
    for suite, group in itertools.groupby(cases, lambda case: case["suite"]):
        print(f"\n{suite}")
        ratios = []
        for case in group:
            result = race(case, contenders, options.seconds)
            print(describe(result, peak), flush=True)
            results.append(result)
            ratios += [result.ratio] if result.ratio else []
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"Against the fastest peer: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    for contender in contenders:
        contender.close()
    if options.json:
        report = {"peak": peak, "results": [dataclasses.asdict(result) for result in results]}
        options.json.write_text(json.dumps(report, indent=1), encoding="utf-8")
    if options.roofline:
        svg = roofline_svg(results, peak["flops"], peak["bytes"])
        options.roofline.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
