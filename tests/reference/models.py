"""The example models, written with PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def fcn(channels: int, classes: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after, kernel in (channels, width, 8), (width, 2 * width, 5), (2 * width, width, 3):
        layers += [nn.Conv1d(before, after, kernel, padding="same")]
        layers += [nn.BatchNorm1d(after, eps=1e-3, momentum=0.01), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, classes))


class CausalConv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, (self.dilation[0] * (self.kernel_size[0] - 1), 0)))


class TemporalBlock(nn.Module):
    def __init__(self, before: int, after: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.net = nn.Sequential()
        for channels in before, after:
            conv = nn.utils.weight_norm(CausalConv(channels, after, kernel, dilation=dilation))
            self.net.extend([conv, nn.ReLU(), nn.Dropout(0)])
        self.shortcut = nn.Identity() if before == after else nn.Conv1d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.net(x) + self.shortcut(x))


class Tcn(nn.Module):
    def __init__(self, channels: int, width: int, kernel: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            TemporalBlock(channels, width, kernel, 1), TemporalBlock(width, width, kernel, 2)
        )
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x)[:, :, -1])


class StridedLayer(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.position = nn.Parameter(torch.randn(length, width))
        self.norm1 = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.norm2 = nn.LayerNorm(width)
        self.shrink = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.ReLU(),
            nn.Dropout(0),
            nn.Conv1d(2 * width, width, 3, stride=3),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.position
        normed = self.norm1(x)
        x = x + self.attention(normed, normed, normed)[0]
        return (F.max_pool1d(x.mT, 3) + self.shrink(self.norm2(x).mT)).mT


class PoseLifter(nn.Module):
    def __init__(self, joints: int, width: int) -> None:
        super().__init__()
        self.lift = nn.Sequential(
            nn.Linear(2 * joints, width),
            StridedLayer(9, width),
            StridedLayer(3, width),
            nn.Flatten(),
            nn.Linear(width, 3 * joints),
        )
        self.refine = nn.Sequential(
            nn.Linear(5 * joints, 4 * width),
            nn.ReLU(),
            nn.Dropout(0),
            nn.Linear(4 * width, 3 * joints),
        )

    def forward(self, frames: Tensor) -> Tensor:
        pose = self.lift(frames)
        return pose + self.refine(torch.cat([pose, frames[:, 4]], 1))


class ActionFormer(nn.Module):
    """Runs each video alone and unpadded, so that it checks the masks of the padded form."""

    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Conv1d(features, width, 3, padding=1)
        self.mix = nn.Conv1d(width, width, 3, padding=1, groups=width)
        self.norm1 = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.head = nn.Linear(width, classes)

    def score(self, video: Tensor) -> Tensor:
        time = torch.arange(video.shape[1])
        x = F.relu(self.embed(video))
        x = (x + self.mix(x)).T
        normed = self.norm1(x)
        x = (
            x
            + self.attention(normed, normed, normed, attn_mask=(time - time[:, None]).abs() > 4)[0]
        )
        return self.head(x + self.mlp(x))

    def forward(self, videos: Tensor, lengths: Tensor) -> Tensor:
        scores = [self.score(video[:, :n]) for video, n in zip(videos, lengths, strict=True)]
        return nn.utils.rnn.pad_sequence(scores, batch_first=True)


class Ssd(nn.Module):
    def __init__(self, width: int, classes: int, anchors: int) -> None:
        super().__init__()
        self.outputs = 4 + classes
        first = nn.Sequential()
        for channels in 1, width:
            first.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
        second = nn.Sequential(nn.Conv2d(width, width, 3, stride=2, padding=1), nn.ReLU())
        self.stages = nn.ModuleList([first, second])
        self.heads = nn.ModuleList(
            nn.Conv2d(width, anchors * self.outputs, 3, padding=1) for _ in self.stages
        )

    def forward(self, x: Tensor) -> Tensor:
        predictions = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            x = stage(x)
            predictions.append(head(x).permute(0, 2, 3, 1).reshape(len(x), -1, self.outputs))
        return torch.cat(predictions, 1)


def conv_norm(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class HrNet(nn.Module):
    def __init__(self, width: int, joints: int) -> None:
        super().__init__()
        self.stem = conv_norm(1, width, 3)
        self.branch = conv_norm(width, 2 * width, 3, 2)
        self.block = nn.ModuleDict(
            {
                "fine": conv_norm(width, width, 3),
                "coarse": conv_norm(2 * width, 2 * width, 3),
                "up": nn.Sequential(conv_norm(2 * width, width, 1), nn.Upsample(scale_factor=2)),
                "down": conv_norm(width, 2 * width, 3, 2),
            }
        )
        self.head = nn.Conv2d(3 * width, joints, 1)

    def forward(self, images: Tensor) -> Tensor:
        x = F.relu(self.stem(images))
        y = F.relu(self.branch(x))
        x, y = F.relu(x + self.block["fine"](x)), F.relu(y + self.block["coarse"](y))
        x, y = F.relu(x + self.block["up"](y)), F.relu(y + self.block["down"](x))
        return self.head(torch.cat([x, F.interpolate(y, scale_factor=2)], 1))


class Csn(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv3d(1, width, 3, padding=1, bias=False),
            nn.BatchNorm3d(width),
            nn.ReLU(),
            nn.MaxPool3d(2),
        )
        self.block = nn.Sequential(
            nn.Conv3d(width, width, 1, bias=False),
            nn.BatchNorm3d(width),
            nn.ReLU(),
            nn.Conv3d(width, width, 3, padding=1, groups=width, bias=False),
            nn.BatchNorm3d(width),
        )
        self.head = nn.Linear(width, classes)

    def forward(self, clips: Tensor) -> Tensor:
        x = self.stem(clips)
        return self.head(F.relu(x + self.block(x)).mean((2, 3, 4)))
