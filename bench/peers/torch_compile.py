"""Whole models under torch.compile, with the fused Adam."""

import itertools
from typing import Any

import harness
import torch
from harness import Case, Trial
from torch.nn import functional


def forward(case: Case, parameters: list[Any], buffers: list[Any], x: Any) -> Any:
    own, running = iter(parameters), iter(buffers)
    for layer in case["layers"]:
        kind = layer["type"]
        if kind == "conv":
            both = min(layer["left"], layer["right"])
            if layer["left"] != layer["right"]:
                x = functional.pad(x, (layer["left"] - both, layer["right"] - both))
            options = layer["stride"], both, layer["dilation"], layer["groups"]
            x = functional.conv1d(x, next(own), next(own), *options)
        elif kind == "linear":
            x = functional.linear(x, next(own), next(own))
        elif kind == "bn":
            state = next(running), next(running), next(own), next(own)
            x = functional.batch_norm(x, *state, case["kind"] == "step")
        elif kind == "relu":
            x = x.relu()
        elif kind == "pool":
            x = functional.max_pool1d(x, layer["kernel"])
        else:
            x = x.mean(2) if kind == "average" else x.flatten(1)
    return x


def set_up(case: Case) -> Trial | None:
    if case["kind"] not in ("step", "infer"):
        return None  # A lone layer would run LibTorch's kernels, with Python on top.
    torch.compiler.reset()
    parameters, buffers = ([torch.tensor(a) for a in each] for each in harness.initial_state(case))
    if case["kind"] == "infer":
        sample = torch.tensor(harness.pattern(case["input"], harness.INPUT))
        predict = torch.compile(lambda x: forward(case, parameters, buffers, x), dynamic=False)
        return Trial(lambda: predict(sample), harness.fingerprint([predict(sample)]))

    adam = torch.optim.Adam(
        [p.requires_grad_() for p in parameters], lr=harness.LEARNING_RATE, fused=True
    )
    pairs = zip(*harness.training_data(case), strict=True)
    batches = itertools.cycle([(torch.tensor(x), torch.tensor(y)) for x, y in pairs])
    loss_of = torch.compile(
        lambda x, y: functional.cross_entropy(forward(case, parameters, buffers, x), y),
        dynamic=False,
    )

    def train() -> float:
        adam.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        adam.step()
        return float(loss.item())

    return Trial(train, [train() for _ in range(harness.CHECKED_STEPS)])


if __name__ == "__main__":
    harness.serve(set_up)
