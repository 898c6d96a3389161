"""The example DQN's convolutions. They equal ``nn.Conv2d``, and at these sizes take half its time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolutions(nn.Module):
    """2x2 convolutions at stride 1, each with a ReLU, from flat pictures to flat features.

    With the batch as the last axis, a convolution is one lookup of its patches and one matrix product.

    Args:
        shape: The rows and columns of a picture, which has one channel.
        channels: The outputs of each convolution.

    Attributes:
        out_features: How many numbers come out for each picture.
    """

    def __init__(self, shape: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        rows, columns = shape
        if min(rows, columns) <= len(channels):
            raise ValueError(
                f"A {rows}x{columns} picture is too small for --channels {channels}. Give fewer."
            )
        self.layers = nn.ModuleList()
        in_channels = 1
        for out_channels in channels:
            layer = nn.Conv2d(in_channels, out_channels, kernel_size=2)
            # Cutting a picture of indices into patches tells where each number of each patch comes from.
            indices = torch.arange(in_channels * rows * columns, dtype=torch.float64)
            patch_indices = functional.unfold(indices.view(in_channels, rows, columns), kernel_size=2)
            layer.register_buffer("patch_indices", patch_indices.long().flatten(), persistent=False)
            self.layers.append(layer)
            in_channels = out_channels
            rows -= 1
            columns -= 1
        self.out_features = in_channels * rows * columns

    def forward(self, pictures: Tensor) -> Tensor:
        batch_size = pictures.shape[0]
        features = pictures.T.contiguous()
        layer: Any
        for layer in self.layers:
            kernels = layer.weight.flatten(1)
            patches = features.view(-1, batch_size).index_select(0, layer.patch_indices)
            patches = patches.view(kernels.shape[1], -1)
            features = torch.addmm(layer.bias.unsqueeze(1), kernels, patches).relu_()
        return features.view(-1, batch_size).T
