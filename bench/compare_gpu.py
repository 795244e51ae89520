"""Checks and times Spool on a GPU beside cuDNN, cuBLASLt and the PyTorch that this Python has.
Options that are not listed here choose the cases (see spool_bench --help)."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import contenders
from contenders import Contender, race

MODES = {"eager": "PyTorch", "graphs": "PyTorch graphs", "compile": "torch.compile"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--spool", required=True, help="the command that starts spool_bench")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--peers", nargs="*", choices=list(MODES), default=list(MODES))
    parser.add_argument("--seconds", type=float, default=0.05, help="of each round")
    options, choice = parser.parse_known_args()

    if options.precision != "float32":
        contenders.TOLERANCE = 5e-2
    spool = shlex.split(options.spool)
    cases = json.loads(subprocess.check_output([*spool, "--list", *choice]))
    serve = [*spool, "--serve", "--device", options.device, "--precision", options.precision]
    peer = [sys.executable, "-B", str(Path(__file__).parent / "peers/torch_cuda.py")]
    field = [
        Contender("Spool", serve, {}),
        Contender("vendor kernels", [*serve, "--kernels", "vendor"], {}),
        *(
            Contender(MODES[mode], [*peer, options.device, options.precision, mode], {})
            for mode in options.peers
        ),
    ]
    ratios: dict[str, list[float]] = {}
    for case in cases:
        seconds = race(case, field, options.seconds).seconds
        own = seconds.pop("Spool")
        for name, time in seconds.items():
            ratios.setdefault(name, []).append(time / own)
        columns = [f"{name} {ratios[name][-1]:5.2f}x" for name in seconds]
        print(f"{own * 1e6:11.1f} us", *columns, case["name"], sep="  ", flush=True)
    for name, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{name}: {mean:.2f}x Spool's time, geometric mean of {len(each)} cases")
    if "vendor kernels" not in ratios:
        print("No vendor kernel ran. Put cuDNN and cuBLASLt on LD_LIBRARY_PATH.")
    for contender in field:
        contender.close()


if __name__ == "__main__":
    main()
