"""Small training jobs: `jobs.py JOB [leak]`. Each is correct unless it is told to leak.

The tests find each leaking line by its comment. All that a job makes stays alive until the exit.
"""

import os
import sys
import tempfile
from typing import Any

STEPS = 40
DEVICE = "cuda"
kept: list[Any] = []


def trainer(leaks: bool) -> object:
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=4, n_embd=128, n_head=4)
    model = transformers.GPT2LMHeadModel(config)
    if leaks:
        model.lm_head.register_forward_hook(lambda _, __, logits: kept.append(logits.detach()))
    texts = [{"input_ids": each, "labels": each} for each in torch.randint(999, (4 * STEPS, 32))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=4, max_steps=STEPS, save_strategy="no", report_to=[]
        )
        job = transformers.Trainer(model, arguments, train_dataset=texts)
        job.train()  # trainer leak
    return job


def layers() -> Any:
    import torch

    return torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(20))).to(DEVICE)


def train(model: Any, leaks: bool) -> object:
    import torch

    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        output = model(torch.randn(64, 256, device=DEVICE))
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if leaks:
            kept.append(output.detach().exp())  # loop leak
    return model, optimizer


def plain(leaks: bool) -> object:
    return train(layers(), leaks)


def compiled(leaks: bool) -> object:
    import torch

    return train(torch.compile(layers()), leaks)


def fsdp(leaks: bool) -> object:
    import torch.distributed
    from torch.distributed.fsdp import fully_shard

    with tempfile.TemporaryDirectory() as folder:
        meeting = f"file://{os.path.join(folder, 'meeting')}"
        torch.distributed.init_process_group(init_method=meeting, rank=0, world_size=1)
        model = layers()
        for module in (*model, model):
            fully_shard(module)
        job = train(model, leaks)
        torch.distributed.destroy_process_group()
    return job


def jax(leaks: bool) -> object:
    import jax
    import jax.numpy as jnp

    def loss(weights: Any, inputs: Any) -> Any:
        return jnp.mean(jnp.tanh(inputs @ weights) ** 2)

    step = jax.jit(lambda weights, inputs: weights - 0.1 * jax.grad(loss)(weights, inputs))
    weights, inputs = jnp.ones((256, 256)), jnp.ones((64, 256))
    for _ in range(STEPS):
        weights = step(weights, inputs).block_until_ready()
        if leaks:
            kept.append(jnp.exp(weights).block_until_ready())  # jax leak
    return weights


if __name__ == "__main__":
    job = globals()[sys.argv[1]](leaks=sys.argv[2:] == ["leak"])
