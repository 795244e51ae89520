"""Checks that PyTorch and the reference safetensors package take what examples/fcn saves.

usage: check_saved.py PROGRAM
"""

import subprocess
import sys
import tempfile

import models
import numpy as np
import torch
from safetensors.torch import load_file


def main() -> None:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    x = (rng.normal(size=(1000, 16)) + 0.4 * y[:, None]).astype(np.float32)
    with tempfile.TemporaryDirectory() as work:
        table = f"{work}/table.txt"
        np.savetxt(table, np.column_stack([y, x]))
        command = [sys.argv[1], table, table, "--out", work, "--epochs", "5"]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        checkpoint = load_file(f"{work}/checkpoint.safetensors")
        model = models.fcn(1, 2, 128).eval()
        model.load_state_dict(load_file(f"{work}/best.safetensors"))

    assert checkpoint["@optimizer/0.weight/exp_avg"].shape == (128, 1, 8)
    accuracy = 100 * (model(torch.from_numpy(x)[:, None]).argmax(1).numpy() == y).mean()
    assert f"Test accuracy: {accuracy:.1f}%" in printed, (accuracy, printed)
    print(f"Both give {accuracy:.1f}%")


if __name__ == "__main__":
    main()
