"""Writes the expected values in this folder. It needs torch, safetensors and transformers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import models
import torch
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

Tensors = dict[str, Tensor]


def record(module: nn.Module, inputs: list[Tensor], call: Callable | None = None) -> Tensors:
    """One pass in training mode, computed in float64 from float32 values, and one in eval mode."""
    call = call or module
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    found = {f"state.{name}": value.clone() for name, value in module.state_dict().items()}
    found |= {f"input{index}": value for index, value in enumerate(inputs)}
    module.double().requires_grad_()
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    output = call(*inputs)
    upstream = torch.randn(output.shape)
    output.backward(upstream.double())
    found |= {"output": output, "upstream": upstream}
    found |= {f"grad.{name}": value.grad for name, value in module.named_parameters()}
    found |= {f"buffer.{name}": value for name, value in module.named_buffers()}
    if inputs[0].grad is not None:
        found["input_grad"] = inputs[0].grad
    module.eval()
    found["eval_output"] = call(*inputs)
    names = " ".join(name for name, _ in module.named_parameters())
    return found | {"order": torch.tensor(list(names.encode()), dtype=torch.uint8)}


def layers() -> dict[str, Tensors]:
    randn = torch.randn
    simple: dict[str, tuple[nn.Module, Tensor]] = {
        "linear": (nn.Linear(4, 3), randn(2, 3, 4)),
        "conv1d": (nn.Conv1d(4, 6, 3, 2, 1, dilation=2, groups=2), randn(2, 4, 9)),
        "conv2d": (nn.Conv2d(2, 3, (3, 2), 2, (1, 0), bias=False), randn(2, 2, 5, 6)),
        "conv3d": (nn.Conv3d(2, 2, 2, groups=2), randn(1, 2, 3, 4, 3)),
        "transposed": (nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, groups=2), randn(2, 4, 5)),
        "batch_norm": (nn.BatchNorm1d(3, momentum=0.3), randn(4, 3, 5)),
        "batch_norm_bare": (
            nn.BatchNorm1d(3, affine=False, track_running_stats=False),
            randn(4, 3),
        ),
        "batch_norm2d": (nn.BatchNorm2d(2), randn(2, 2, 3, 2)),
        "layer_norm": (nn.LayerNorm([2, 3]), randn(2, 2, 3)),
        "group_norm": (nn.GroupNorm(2, 4), randn(2, 4, 3, 2)),
        "weight_norm": (nn.utils.weight_norm(nn.Conv1d(2, 3, 2)), randn(2, 2, 4)),
        "embedding": (nn.Embedding(5, 3), torch.tensor([[4, 0, 4], [1, 2, 4]])),
        "max_pool1d": (nn.MaxPool1d(3, 2, 1), randn(2, 2, 7)),
        "max_pool2d": (nn.MaxPool2d(3, 2, 1), randn(2, 2, 5, 6).round()),
        "max_pool3d": (nn.MaxPool3d(2), randn(1, 2, 4, 3, 5).round()),
        "avg_pool2d": (nn.AvgPool2d((2, 3), 1, (1, 0)), randn(2, 2, 3, 4)),
        "mean_pool1d": (nn.AdaptiveAvgPool1d(3), randn(2, 2, 7)),
        "mean_pool2d": (nn.AdaptiveAvgPool2d(2), randn(2, 2, 5, 3)),
        "upsample": (nn.Upsample(scale_factor=2), randn(1, 2, 2, 3)),
        "activations": (
            nn.Sequential(
                *(nn.GELU(), nn.SiLU(), nn.LeakyReLU(0.2), nn.Tanh(), nn.Sigmoid()),
                *(nn.Softmax(1), nn.Flatten()),
            ),
            randn(2, 3, 2),
        ),
    }
    cases = {name: record(module, [x]) for name, (module, x) in simple.items()}

    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    causal = torch.ones(3, 4, dtype=torch.bool).triu(1)
    masked = nn.MultiheadAttention(4, 2, batch_first=True)
    cases["attention_masked"] = record(
        masked,
        [randn(2, 3, 4), randn(2, 4, 4), randn(2, 4, 4), padding],
        lambda q, k, v, pad: masked(q, k, v, key_padding_mask=pad, attn_mask=causal)[0],
    )
    biased = nn.MultiheadAttention(4, 1, bias=False, batch_first=True)
    cases["attention_biased"] = record(
        biased, [randn(2, 3, 4), randn(3, 3)], lambda x, bias: biased(x, x, x, attn_mask=bias)[0]
    )
    return cases


def optimizers() -> dict[str, Tensors]:
    """Eight steps on given gradients, which shrink so that AMSGrad differs from Adam."""
    makers = {
        "sgd": partial(optim.SGD, lr=0.1),
        "momentum": partial(optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.2),
        "nesterov": partial(optim.SGD, lr=0.1, momentum=0.8, nesterov=True),
        "adam": partial(optim.Adam, lr=0.1),
        "amsgrad": partial(
            optim.Adam, lr=0.1, betas=(0.7, 0.5), eps=1e-2, weight_decay=0.1, amsgrad=True
        ),
        "adamw": partial(optim.AdamW, lr=0.1),
    }
    start, gradients = torch.randn(19), torch.randn(8, 19) / torch.arange(1, 9)[:, None]
    ends = {}
    for name, make in makers.items():
        ends[name] = parameter = start.double().requires_grad_()
        optimizer = make([parameter])
        for gradient in gradients:
            parameter.grad = gradient.double()
            optimizer.step()
    return {"optim": ends | {"start": start, "gradients": gradients}}


def example_models() -> dict[str, Tensors]:
    randn = torch.randn
    lengths = torch.tensor([11, 3, 7])
    videos = randn(3, 3, 11) * (torch.arange(11) < lengths[:, None, None])
    sizes = {"num_mel_bins": 3, "max_source_positions": 5, "d_model": 4, "encoder_ffn_dim": 16}
    whisper = WhisperEncoder(WhisperConfig(encoder_layers=2, encoder_attention_heads=2, **sizes))
    return {
        "fcn": record(models.fcn(2, 3, 3), [randn(3, 2, 12)]),
        "tcn": record(models.Tcn(2, 4, 3), [randn(3, 2, 12)]),
        "pose": record(models.PoseLifter(2, 4), [randn(3, 9, 4)]),
        "action": record(models.ActionFormer(3, 4, 2), [videos, lengths]),
        "ssd": record(models.Ssd(3, 2, 2), [randn(3, 1, 8, 8)]),
        "hrnet": record(models.HrNet(2, 2), [randn(3, 1, 4, 6)]),
        "csn": record(models.Csn(3, 2), [randn(3, 1, 4, 4, 4)]),
        "whisper": record(whisper, [randn(3, 3, 10)], lambda x: whisper(x).last_hidden_state),
    }


def save(cases: dict[str, Tensors], name: str) -> None:
    flat = {
        f"{case}/{key}": (value.float() if value.is_floating_point() else value)
        .detach()
        .clone(memory_format=torch.contiguous_format)
        for case, tensors in cases.items()
        for key, value in tensors.items()
    }
    save_file(flat, Path(__file__).with_name(name))


def main() -> None:
    torch.manual_seed(0)
    save(layers() | optimizers() | example_models(), "expected.safetensors")
    values = torch.tensor([[0, 1, 2], [3, 100, -5]])
    dtypes = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()
    typed = {name: values.to(getattr(torch, name)) for name in dtypes}
    save_file(typed, Path(__file__).with_name("dtypes.safetensors"))


if __name__ == "__main__":
    main()
