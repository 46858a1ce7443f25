"""Two processes on loopback, with one kernel cache, take the step that one process takes."""

import os
import subprocess
import sys

import pytest
import torch_rank
from torch_support import needs_cuda, torch


@pytest.mark.parametrize(
    "places", [["cpu", "sim:gfx942"], pytest.param(["cuda"], marks=needs_cuda)]
)
def test_distributed_data_parallel(places, tmp_path, plain_torch):
    cache = tmp_path / "cache"
    settings = {"CK_TILE_CACHE_DIR": str(cache), "CK_TILE_LOG": "1", "GLOO_SOCKET_IFNAME": "lo"}
    logs = [tmp_path / f"{rank}.log" for rank in range(2)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as stream:
                command = [sys.executable, torch_rank.__file__, tmp_path, str(rank), "2", *places]
                processes.append(
                    subprocess.Popen(command, env=os.environ | settings, stderr=stream)
                )
        codes = [process.wait(900) for process in processes]
    finally:
        for process in processes:
            process.kill()
    lines = [line for log in logs for line in log.read_text().splitlines()]
    assert codes == [0, 0], "\n".join(lines)

    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    alone = torch_rank.step(places[0])
    assert alone.abs().max() > 0.01
    for place in places:
        assert torch.equal(first[place], second[place])
        torch.testing.assert_close(first[place], alone, rtol=0, atol=1e-6)

    # The simulator's kernels are compiled on demand: both needed each, and one of them made it.
    compiled = [line for line in lines if line.startswith("ck_tile_py: compiled")]
    if "sim:gfx942" in places:
        assert len(compiled) == len(list(cache.glob("kernels/*.bin"))) > 0
