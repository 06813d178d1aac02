"""Trains a small model twice, with torch's own ops and with a fused SwiGLU, and compares the losses."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import icffi

lib = icffi.interop.torch.register(icffi.load(Path(__file__).parent))
DEVICE = "cpu" if lib.target == "cpu" else "cuda"
STEPS = 100


class FusedSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return lib.forward(x)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return lib.backward(x, grad_out.contiguous())


def fused_swiglu(x: Tensor) -> Tensor:
    return FusedSwiGLU.apply(x)


def plain_swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, dim=1)
    return nn.functional.silu(gate) * up


class Model(nn.Module):
    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.first, self.activation, self.last = nn.Linear(8, 128), activation, nn.Linear(64, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.activation(self.first(x)))


def train(activation: Callable[[Tensor], Tensor], backend: str | None = None) -> Tensor:
    """Returns the loss at each step."""
    torch.manual_seed(0)
    model = Model(activation).to(DEVICE)
    if backend:
        model.compile(fullgraph=True, backend=backend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    losses = []
    for _ in range(STEPS):
        x = torch.randn(256, 8, device=DEVICE)
        loss = nn.functional.mse_loss(model(x), x[:, :1] * x[:, 1:2] + x[:, 2:3].sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", nargs="?", const="inductor", metavar="BACKEND", help="use torch.compile")
    plain, fused = train(plain_swiglu), train(fused_swiglu, parser.parse_args().compile)
    for step in (*range(0, STEPS, 20), STEPS - 1):
        print(f"step {step:3}: torch {plain[step]:.6f}, fused {fused[step]:.6f}")
    torch.testing.assert_close(fused, plain, rtol=1e-4, atol=0)
    print(f"The losses match on {lib.target}.")


if __name__ == "__main__":
    main()
