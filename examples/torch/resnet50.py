"""ResNet-50 with its real weights, on the CPU: the same classes and gradients as stock PyTorch.

    pip install timm matplotlib
    python examples/torch/resnet50.py [picture ...]

It downloads 100 MB of weights. The default picture is one of matplotlib's samples.
"""

import sys

import timm
import torch
from gradients import gradients, worst_distance
from matplotlib import cbook
from PIL import Image
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

from ck_tile_py.torch import accelerate


def main(paths: list[str]) -> bool:
    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    transform = create_transform(**resolve_model_data_config(model))
    sources = paths or [cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)]
    images = torch.stack([transform(Image.open(source).convert("RGB")) for source in sources])
    images = torch.cat([images, images.flip(-1)])

    with torch.no_grad():
        stock = model(images)
        with accelerate(verbose=True) as report:
            ours = model(images)

    classes, names = ours.topk(5).indices, ImageNetInfo()
    for row in classes.tolist():
        print("; ".join(names.index_to_description(index) for index in row))
    is_same = torch.equal(classes, stock.topk(5).indices)
    print(f"The same top five: {is_same}. Logits differ by {(ours - stock).abs().max():.1e}")

    def loss(network: torch.nn.Module) -> torch.Tensor:
        logits = network(images.to(next(network.parameters()).dtype))
        return torch.nn.functional.cross_entropy(logits, classes[:, 0])

    # A last bit can flip a ReLU, and batch norm spreads that, so float64 has to judge both sides.
    mine, theirs = gradients(model, loss, ours=True), gradients(model, loss)
    exact = gradients(model.double(), loss)
    our_error, their_error = worst_distance(mine, exact), worst_distance(theirs, exact)
    print(
        f"The worst gradient is {our_error:.1e} of its norm from float64's, "
        f"and stock PyTorch's worst is {their_error:.1e}"
    )
    return our_error < max(3 * their_error, 1e-4) and is_same and not report.left


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else "ck_tile_py and stock PyTorch disagree")
