"""The training step of the benchmarks' PyTorch jobs."""

from collections.abc import Callable
from typing import Any


def trainer(torch: Any, model: Any, **options: float) -> Callable[[Any], float]:
    """Makes a function that trains on a batch, and returns the loss. The options are AdamW's."""
    optimizer = torch.optim.AdamW(model.parameters(), **options)

    def train(batch: Any) -> float:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train
