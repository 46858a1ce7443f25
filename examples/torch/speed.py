"""Times ResNet-50 and a Llama-shaped model with random weights, beside stock PyTorch.

    pip install transformers
    python examples/torch/speed.py [--compile] [--profile]

It downloads nothing. A step is forward, backward and SGD's update. The two sides take turns, and
the times are medians of the wall clock, so the host's share counts.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM, ResNetConfig, ResNetForImageClassification

from ck_tile_py.torch import accelerate

Side = Callable[[], AbstractContextManager[Any]]
_SIDES: dict[str, Side] = {"stock": contextlib.nullcontext, "ours": accelerate}
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def resnet(options: argparse.Namespace) -> tuple[nn.Module, Tensor, Tensor]:
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    images = torch.randn(options.images, 3, options.pixels, options.pixels)
    layout: Any = {"dtype": _DTYPES[options.dtype], "memory_format": torch.channels_last}
    return model.to(**layout), images.to(**layout), torch.randint(1000, (options.images,))


def llama(options: argparse.Namespace) -> tuple[nn.Module, Tensor, Tensor]:
    """With a width of 4096, the layers are those of Llama 3 8B."""
    config = LlamaConfig(
        hidden_size=options.width,
        intermediate_size=options.width * 7 // 2,
        num_attention_heads=options.width // 128,
        num_key_value_heads=max(options.width // 512, 1),
        num_hidden_layers=options.layers,
        max_position_embeddings=options.tokens,
        use_cache=False,
    )
    tokens = torch.randint(config.vocab_size, (options.sequences, options.tokens))
    return LlamaForCausalLM(config).to(_DTYPES[options.dtype]), tokens, tokens.roll(-1, 1)


def median_seconds(call: Callable[[], object], options: argparse.Namespace) -> dict[str, float]:
    wait = torch.cuda.synchronize if options.device == "cuda" else torch.cpu.synchronize
    times: dict[str, list[float]] = {name: [] for name in _SIDES}
    for turn in range(options.rounds + 1):
        for name in list(_SIDES)[:: 1 if turn % 2 else -1]:
            with _SIDES[name]():
                wait()
                start = time.perf_counter()
                for _ in range(options.calls):
                    call()
                wait()
                times[name].append((time.perf_counter() - start) / options.calls)
    # The first turn compiles, and lets cuDNN search.
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def print_profile(call: Callable[[], object], device: str) -> None:
    key = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    for side in _SIDES.values():
        with side(), torch.profiler.profile() as profile:
            call()
        print(profile.key_averages().table(key, row_limit=25, max_name_column_width=70))


def compare(name: str, model: Any, inputs: Tensor, labels: Tensor, options: Any) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    torch.compiler.reset()  # The models share wrappers, and so the limit on recompiling them.
    run = torch.compile(model, dynamic=False) if options.compile else model

    def infer() -> Tensor:
        with torch.no_grad():
            logits: Tensor = run(inputs).logits
        return logits

    def train() -> None:
        optimizer.zero_grad()
        logits = run(inputs).logits
        torch.autograd.backward(
            nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        )
        optimizer.step()

    model.eval()
    stock = infer().float()
    with accelerate(verbose=True):
        distance = ((infer().float() - stock).norm() / stock.norm()).item()
    # Every layer rounds, on both sides. A wrong one would be off by about 1.
    if not distance < 0.1:
        raise SystemExit(f"{name}: the logits differ by {distance:.2g} of their norm")
    for task, call in (("inference", infer), ("training step", train)):
        model.train(call is train)
        seconds = median_seconds(call, options)
        times = ", ".join(f"{side} {1e3 * each:.1f} ms" for side, each in seconds.items())
        print(f"{name} {task}: {times}, ratio {seconds['stock'] / seconds['ours']:.2f}", flush=True)
        if options.profile:
            print_profile(call, options.device)


def main() -> None:
    models = {"resnet50": resnet, "llama": llama}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # The sizes on a GPU, and on the CPU.
    sizes = {"images": (256, 8), "pixels": (224, 224), "sequences": (2, 1), "tokens": (4096, 512)}
    sizes |= {"width": (4096, 1024), "layers": (8, 4), "rounds": (6, 4), "calls": (3, 1)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--device", choices=["cuda", "cpu"], default=device)
    parser.add_argument("--dtype", choices=_DTYPES, help="default: bf16 on a GPU, else fp32")
    parser.add_argument("--compile", action="store_true", help="torch.compile, on both sides")
    parser.add_argument("--profile", action="store_true", help="prints where the time goes")
    for name, (gpu, cpu) in sizes.items():
        parser.add_argument(f"--{name}", type=int, help=f"default: {gpu} on a GPU, else {cpu}")
    options = parser.parse_args()
    for name, defaults in {**sizes, "dtype": ("bf16", "fp32")}.items():
        if getattr(options, name) is None:
            setattr(options, name, defaults[options.device == "cpu"])

    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    for name in options.models:
        with torch.device(options.device):
            built = models[name](options)
        compare(name, *built, options)


if __name__ == "__main__":
    main()
