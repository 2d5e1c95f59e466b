"""A GPT-style model that trains on random tokens, the same way in every process."""

import os
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    batch: int
    length: int
    vocabulary: int


SHAPES = {
    "gpt2": Shape(layers=12, width=768, batch=8, length=1024, vocabulary=50304),
    # Its kernels are so short that the host, and so the allocator, sets the pace.
    "tiny": Shape(layers=4, width=128, batch=4, length=128, vocabulary=1024),
}
HEAD_WIDTH = 64


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind(0)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Parameter(0.02 * torch.randn(shape.length, shape.width))
        self.layers = nn.Sequential(*(Layer(shape.width) for _ in range(shape.layers)))
        self.head = nn.Sequential(
            nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.vocabulary, bias=False)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(self.tokens(tokens) + self.positions))


def make_repeatable() -> None:
    """Call it before the first use of CUDA."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False


class Training:
    def __init__(self, shape: Shape, device: str = "cuda") -> None:
        torch.manual_seed(0)
        self.device = device
        with torch.device(device):
            self.model = Model(shape)
            self.batches = torch.randint(shape.vocabulary, (4, shape.batch, shape.length + 1))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4)
        self.steps = 0

    def step(self) -> torch.Tensor:
        tokens = self.batches[self.steps % len(self.batches)]
        self.steps += 1
        with torch.autocast(self.device, torch.bfloat16):
            loss = functional.cross_entropy(
                self.model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
            )
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
