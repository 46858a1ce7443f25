"""One process of a DistributedDataParallel step: `torch_rank.py FOLDER RANK RANKS PLACE...`."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn

import ck_tile_py as ck


def step(place, rank=0, ranks=1):
    """What one step adds to the parameters, on this rank's share of the batch."""
    home, device = ("cuda", None) if place == "cuda" else ("cpu", place)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(8, 8, 3, padding=1),
        nn.TransformerEncoderLayer(16, 2, 16, dropout=0.0, batch_first=True),
    ).to(home)
    x, target = torch.randn(2, 4, 8, 16).to(home)[:, rank::ranks]
    wrapped = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    with ck.torch.accelerate(device=device) as report:
        nn.functional.mse_loss(wrapped(x), target).backward()
    assert report.taken.total() == 6 and not report.left
    before = nn.utils.parameters_to_vector(model.parameters())
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    return (nn.utils.parameters_to_vector(model.parameters()) - before).detach().cpu()


if __name__ == "__main__":
    folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    torch.backends.cudnn.allow_tf32 = False
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    torch.save({place: step(place, rank, ranks) for place in sys.argv[4:]}, folder / f"{rank}.pt")
    distributed.destroy_process_group()
