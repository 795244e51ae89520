"""PyTorch on a GPU: torch_cuda.py DEVICE PRECISION eager|graphs|compile.

Both `graphs` and `compile` replay the whole call, optimizer included, as one CUDA graph."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import harness
import torch
from harness import Case, Trial
from torch.nn import functional
from torch_compile import forward

DEVICE, PRECISION, MODE = sys.argv[1:]
NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16}
USES_GRAPHS = MODE != "eager"


def capture_graph(run: Callable[..., Any], *inputs: Any) -> Callable[..., Any]:
    """Captures `run`, which must have run already, on copies of `inputs` at fixed addresses."""
    static_inputs = [tensor.clone() for tensor in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run(*static_inputs)

    def replay(*next_inputs: Any) -> Any:
        for target, source in zip(static_inputs, next_inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return result

    return replay


def apply_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    def run_with_autocast(*inputs: Any) -> Any:
        narrow = NARROW.get(PRECISION)
        with torch.autocast(torch.device(DEVICE).type, narrow, bool(narrow), cache_enabled=False):
            return function(*inputs)

    if MODE == "compile":
        return torch.compile(run_with_autocast, dynamic=False)
    return run_with_autocast


def set_up_step(case: Case, parameters: list[Any], buffers: list[Any]) -> Trial:
    adam = torch.optim.Adam(
        [p.requires_grad_() for p in parameters],
        lr=harness.LEARNING_RATE,
        fused=True,
        capturable=USES_GRAPHS,
    )
    inputs, targets = (torch.tensor(a, device=DEVICE) for a in harness.training_data(case))
    batches = itertools.cycle(zip(inputs, targets, strict=True))
    compute_loss = apply_mode(
        lambda x, y: functional.cross_entropy(forward(case, parameters, buffers, x), y)
    )

    def step(x: Any, y: Any) -> Any:
        adam.zero_grad()
        loss = compute_loss(x, y)
        loss.backward()
        adam.step()
        return loss.detach()

    check = [step(*next(batches)).item() for _ in range(harness.CHECKED_STEPS)]
    run = capture_graph(step, inputs[0], targets[0]) if USES_GRAPHS else step
    return Trial(lambda: run(*next(batches)).item(), check)


def set_up_layer(case: Case, parameters: list[Any], buffers: list[Any]) -> Trial:
    x = torch.tensor(harness.pattern(case["input"], harness.INPUT), device=DEVICE)
    dy = torch.tensor(harness.pattern(case["output"], harness.GRADIENT), device=DEVICE)
    leaves = [leaf.requires_grad_() for leaf in (*parameters, x)]
    compute_output = apply_mode(lambda: forward(case, parameters, buffers, x))

    def compute_results() -> list[Any]:
        y = compute_output()
        return [*torch.autograd.grad(y, leaves, dy), y.detach()]

    check = harness.fingerprint([result.float().cpu() for result in compute_results()])
    run = capture_graph(compute_results) if USES_GRAPHS else compute_results
    return Trial(lambda: (run(), torch.accelerator.synchronize()), check)


def set_up_inference(case: Case, parameters: list[Any], buffers: list[Any]) -> Trial:
    sample = torch.tensor(harness.pattern(case["input"], harness.INPUT), device=DEVICE)
    compute_output = apply_mode(lambda: forward(case, parameters, buffers, sample))
    check = harness.fingerprint([compute_output().float().cpu()])
    run = capture_graph(compute_output) if USES_GRAPHS else compute_output
    return Trial(lambda: run().cpu(), check)


def set_up(case: Case) -> Trial | None:
    set_ups = {"step": set_up_step, "layer": set_up_layer, "infer": set_up_inference}
    # Compiled, a single layer runs the same cuDNN and cuBLAS kernels.
    if case["kind"] not in set_ups or (case["kind"] == "layer" and MODE == "compile"):
        return None
    torch.compiler.reset()
    parameters, buffers = (
        [torch.tensor(a, device=DEVICE) for a in each] for each in harness.initial_state(case)
    )
    return set_ups[case["kind"]](case, parameters, buffers)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    # By default PyTorch allows TF32 in convolutions, and not in matmul.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = PRECISION != "float32"
    if USES_GRAPHS:
        # A graph cannot be captured from work that ran on the default stream.
        torch.cuda.set_device(DEVICE)
        torch.cuda.set_stream(torch.cuda.Stream())
    harness.serve(set_up)
