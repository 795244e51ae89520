"""The cases in JAX: one jitted call for each, with donated buffers and the channels last."""

import functools
import itertools
from typing import Any

import harness
import jax
import jax.numpy as jnp
from harness import Case, Trial
from jax import lax

Arrays = list[Any]


def forward(case: Case, parameters: Arrays, buffers: Arrays, x: Any) -> tuple[Any, Arrays]:
    own, running = iter(parameters), iter(buffers)
    updated = []
    x = jnp.moveaxis(x, 1, -1)
    for layer in case["layers"]:
        match layer["type"]:
            case "conv":
                x = lax.conv_general_dilated(
                    x,
                    next(own),
                    [layer["stride"]],
                    [(layer["left"], layer["right"])],
                    rhs_dilation=[layer["dilation"]],
                    dimension_numbers=("NWC", "WIO", "NWC"),
                    feature_group_count=layer["groups"],
                ) + next(own)
            case "linear":
                x = x @ next(own) + next(own)
            case "bn":
                mean, variance = next(running), next(running)
                if case["kind"] != "infer":
                    axes = tuple(range(x.ndim - 1))
                    count = x.size // x.shape[-1]
                    old = mean, variance
                    mean, variance = x.mean(axes), x.var(axes)
                    unbiased = variance * count / (count - 1)
                    updated += [0.9 * old[0] + 0.1 * mean, 0.9 * old[1] + 0.1 * unbiased]
                x = (x - mean) * (lax.rsqrt(variance + 1e-5) * next(own)) + next(own)
            case "relu":
                x = jax.nn.relu(x)
            case "pool":
                window = (1, layer["kernel"], 1)
                x = lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
            case "average":
                x = x.mean(1)
            case "flatten":
                x = x.transpose(0, 2, 1).reshape(len(x), -1)
    return jnp.moveaxis(x, -1, 1), updated


def step(case: Case, parameters: Arrays, buffers: Arrays) -> Trial:
    def loss_of(parameters: Arrays, buffers: Arrays, x: Any, y: Any) -> tuple[Any, Arrays]:
        logits, buffers = forward(case, parameters, buffers, x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean(), buffers

    @functools.partial(jax.jit, donate_argnums=0)
    def advance(state: Any, x: Any, y: Any) -> Any:
        parameters, buffers, means, squares, count = state
        (loss, buffers), grads = jax.value_and_grad(loss_of, has_aux=True)(
            parameters, buffers, x, y
        )
        count += 1
        means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
        squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, grads, strict=True)]
        rate = harness.LEARNING_RATE / (1 - 0.9**count)
        parameters = [
            p - rate * m / (jnp.sqrt(s / (1 - 0.999**count)) + 1e-8)
            for p, m, s in zip(parameters, means, squares, strict=True)
        ]
        return (parameters, buffers, means, squares, count), loss

    means, squares = ([jnp.zeros_like(p) for p in parameters] for _ in range(2))
    state = (parameters, buffers, means, squares, jnp.zeros(()))
    pairs = zip(*harness.training_data(case), strict=True)
    batches = itertools.cycle([(jnp.array(x), jnp.array(y)) for x, y in pairs])

    def train() -> float:
        nonlocal state
        state, loss = advance(state, *next(batches))
        return float(loss)

    return Trial(train, [train() for _ in range(harness.CHECKED_STEPS)])


def set_up(case: Case) -> Trial | None:
    if case["kind"] == "chain":
        return None  # It measures a tape, which jit removes.
    initial = harness.initial_state(case)
    parameters, buffers = ([jnp.array(array.T) for array in arrays] for arrays in initial)
    if case["kind"] == "step":
        return step(case, parameters, buffers)
    x = jnp.array(harness.pattern(case["input"], harness.INPUT))

    def apply(parameters: Arrays, x: Any) -> Any:
        return forward(case, parameters, buffers, x)[0]

    if case["kind"] == "infer":
        predict = jax.jit(functools.partial(apply, parameters))
        return Trial(lambda: predict(x).block_until_ready(), harness.fingerprint([predict(x)]))

    @jax.jit
    def both_ways(parameters: Arrays, x: Any, dy: Any) -> Any:
        y, pull_back = jax.vjp(apply, parameters, x)
        return *pull_back(dy), y

    dy = jnp.array(harness.pattern(case["output"], harness.GRADIENT))
    grads, dx, y = both_ways(parameters, x, dy)
    check = harness.fingerprint([*(grad.T for grad in grads), dx, y])
    return Trial(lambda: jax.block_until_ready(both_ways(parameters, x, dy)), check)


if __name__ == "__main__":
    # Every call waits for its result, so a dispatch thread would only add latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    harness.serve(set_up)
