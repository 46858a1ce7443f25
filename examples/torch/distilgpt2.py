"""DistilGPT2 with its real weights, on the CPU: the same tokens and gradients as stock PyTorch.

    pip install transformers
    python examples/torch/distilgpt2.py [prompt ...]

It downloads 350 MB of weights.
"""

import sys

import torch
from gradients import gradients, worst_distance
from transformers import AutoModelForCausalLM, AutoTokenizer

from ck_tile_py.torch import accelerate

_NAME = "distilbert/distilgpt2"
_PROMPTS = ["A matrix product is", "The fastest way to get from one city to the next is"]


def main(prompts: list[str]) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(_NAME, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    # Without dropout, as our attention draws other masks than PyTorch's.
    model = AutoModelForCausalLM.from_pretrained(_NAME, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    batch = tokenizer(prompts, return_tensors="pt", padding=True)
    greedy = {"max_new_tokens": 40, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}

    stock = model.generate(**batch, **greedy)
    with accelerate(verbose=True) as report:
        ours = model.generate(**batch, **greedy)

    for text in tokenizer.batch_decode(ours, skip_special_tokens=True):
        print(repr(text))
    is_same = torch.equal(ours, stock)
    print(f"The same tokens: {is_same}")

    def loss(network: torch.nn.Module) -> torch.Tensor:
        logits = network(stock[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), stock[:, 1:].flatten())

    distance = worst_distance(gradients(model, loss, ours=True), gradients(model, loss))
    print(f"The worst gradient is {distance:.1e} of its norm from stock PyTorch's")
    return distance < 1e-4 and is_same and not report.left


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] or _PROMPTS) else "ck_tile_py and stock PyTorch disagree")
