"""Compares examples/whisper with transformers, in output and in time.

usage: check_whisper.py PROGRAM FOLDER
It needs torch and transformers. FOLDER holds model.safetensors and config.json.
"""

import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import torch
from transformers import WhisperFeatureExtractor, WhisperModel

RUNS = 5


def compare(program: str, folder: str, encoder: torch.nn.Module, sound: np.ndarray) -> bool:
    """Whether Spool is within 1e-3 of float64."""
    x = WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="pt").input_features
    exact = encoder.double()(x.double()).last_hidden_state.numpy()
    theirs = encoder.float()(x).last_hidden_state.numpy()
    seconds = timeit.repeat(lambda: encoder(x), number=1, repeat=RUNS)
    print(f"transformers takes {1000 * statistics.median(seconds):.0f} ms", flush=True)

    with tempfile.TemporaryDirectory() as work:
        np.save(f"{work}/in.npy", x.numpy())
        files = ["--input", f"{work}/in.npy", "--output", f"{work}/out.npy"]
        counts = ["--runs", str(RUNS), "--threads", str(torch.get_num_threads())]
        subprocess.run([program, folder, "--device", "cpu", *files, *counts], check=True)
        ours = np.load(f"{work}/out.npy")
    our_error, their_error = np.abs(ours - exact).max(), np.abs(theirs - exact).max()
    print(f"Largest error: Spool {our_error:.1e}, transformers in float32 {their_error:.1e}")
    return bool(our_error < 1e-3)


def main() -> None:
    program, folder = sys.argv[1:]
    torch.set_grad_enabled(False)
    encoder = WhisperModel.from_pretrained(folder).encoder.eval()
    time = np.arange(30 * 16000) / 16000
    noise = 0.02 * np.random.default_rng(0).normal(size=time.shape)
    sweep = 0.3 * np.sin(2 * np.pi * 50 * time**2)
    passed = [compare(program, folder, encoder, sound) for sound in (noise, sweep + noise)]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
