"""Trains GPT-2 on tokens that CuPy prepares, and leaks as such scripts often do.

It needs a GPU, CuPy, PyTorch and transformers. The weights and the corpus are random.

    tenure run -o gpt2.trace python examples/gpt2.py
    tenure report gpt2.trace --html gpt2.html
"""

import random

import cupy
import torch
import transformers

STEPS, TEXTS = 40, 8
samples: list[torch.Tensor] = []


def make_corpus(vocabulary: int) -> cupy.ndarray:
    """Tokens that are numbered by how common they are."""
    words = cupy.random.randint(0, vocabulary, 100_000_000)
    by_count = cupy.argsort(-cupy.bincount(words))
    return cupy.argsort(by_count)[words]


def main() -> None:
    config = transformers.GPT2Config()
    corpus = make_corpus(config.vocab_size)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)
    for _ in range(STEPS):
        starts = cupy.random.randint(0, corpus.size - config.n_positions, (TEXTS, 1))
        tokens = torch.from_dlpack(corpus[starts + cupy.arange(lengths.randint(128, 768))])
        output = model(tokens, labels=tokens)
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        samples.append(output.logits[0].detach().softmax(-1))  # the leak: it stays on the GPU
    print(f"loss {output.loss.item():.2f}")


if __name__ == "__main__":
    main()
