"""Checks and times every op beside LibTorch, and prints a Markdown table."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from contenders import PEER_SETTINGS, Contender, Result, race

FIGURES = re.compile(r"(?<=<!-- figures -->\n).*", re.DOTALL)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench ops", description=__doc__)
    parser.add_argument("--spool", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--libtorch", required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--device", default="cpu", help="cpu, or cuda:N beside the PyTorch that python3 has"
    )
    parser.add_argument("--only", default="", help="a regular expression for the names of ops")
    parser.add_argument(
        "--sizes",
        nargs="+",
        metavar="NxCxL",
        help="C and L are multiples of 4, and L is a square of at least 16",
    )
    parser.add_argument("--seconds", type=float, help="of each round: 0.02, or 0.002 on a GPU")
    parser.add_argument("--page", type=Path, help="replace the figures in this page")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    options.sizes = options.sizes or ["4x8x16", "16x64x256" if on_cpu else "64x256x1024"]
    options.seconds = options.seconds or (0.02 if on_cpu else 0.002)
    return options


def start_contenders(options: argparse.Namespace) -> list[Contender]:
    threads = os.environ.get("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    spool = Contender("Spool", [options.spool, threads, options.device], {})
    if options.device != "cpu":
        # No OMP_PROC_BIND here: LibTorch's backward thread would share the main thread's core.
        return [spool, Contender("LibTorch", [options.libtorch, threads, options.device], {})]
    # Idle threads of LibTorch would otherwise spin for 200 ms, through Spool's turn.
    settings = PEER_SETTINGS | {"KMP_BLOCKTIME": "5"}
    peers = [Contender("LibTorch", [options.libtorch, n], settings) for n in {"1", threads}]
    return [spool, *peers]


def time_op(name: str, size: str, contenders: list[Contender], seconds: float) -> Result:
    case = {
        "suite": "ops",
        "name": name,
        "text": f"{name} on {size}",
        "kind": "op",
        "input": [int(part) for part in size.split("x")],
        "output": [],
        "layers": [],
        "flops": 0,
        "bytes": 0,
    }
    return race(case, contenders, seconds)


def summary(size: str, ratios: dict[str, float]) -> str:
    mean = statistics.geometric_mean(ratios.values())
    worst = min(ratios, key=ratios.__getitem__)
    slow = sum(ratio < 0.9 for ratio in ratios.values())
    return f"| {size} | {len(ratios)} | {mean:.2f}x | {ratios[worst]:.2f}x, `{worst}` | {slow} |"


def main() -> None:
    options = parse_options()
    listed = subprocess.run([options.spool], stdout=subprocess.PIPE, text=True, check=True)
    names = [name for name in listed.stdout.split() if re.search(options.only, name)]
    if not names:
        raise SystemExit(f"No op matches '{options.only}'.")
    contenders = start_contenders(options)

    table = ["| Op |" + "".join(f" {size}, µs | Ratio |" for size in options.sizes)]
    table.append("|---|" + "--:|--:|" * len(options.sizes))
    print("\n".join(table))
    ratios: dict[str, dict[str, float]] = {size: {} for size in options.sizes}
    failures: list[str] = []
    for name in names:
        table.append(f"| `{name}` |")
        for size in options.sizes:
            try:
                seconds = time_op(name, size, contenders, options.seconds).seconds
            except SystemExit as error:
                # A wrong result or a crash in one op must not hide the times of the others.
                print(error, file=sys.stderr)
                failures.append(f"{name} on {size}")
                table[-1] += " failed | |"
                if any(contender.process.poll() is not None for contender in contenders):
                    if not ratios[options.sizes[0]]:
                        raise
                    for contender in contenders:
                        contender.close()
                    contenders = start_contenders(options)
                continue
            ratios[size][name] = seconds["LibTorch"] / seconds["Spool"]
            table[-1] += f" {seconds['Spool'] * 1e6:,.1f} | {ratios[size][name]:.2f} |"
        print(table[-1], flush=True)
    for contender in contenders:
        contender.close()

    totals = ["| Size | Cases | Geometric mean | Least | Under 0.9x |", "|---|--:|--:|---|--:|"]
    totals += [summary(size, ratios[size]) for size in options.sizes if ratios[size]]
    print("", *totals, sep="\n")
    if failures:
        raise SystemExit(f"Failed: {', '.join(failures)}.")
    if options.page:
        figures = "\n".join(["", *totals, "", *table, ""])
        page = options.page.read_text(encoding="utf-8")
        options.page.write_text(FIGURES.sub(lambda _: figures, page), encoding="utf-8")


if __name__ == "__main__":
    main()
