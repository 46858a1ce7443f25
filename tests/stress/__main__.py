"""python tests/stress --help"""

import re
import sys
from concurrent.futures import TimeoutError
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import click

_TESTS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(_TESTS), str(_TESTS / "python")]

from support import arch_of  # noqa: E402

from stress import endurance, every_kernel, launches  # noqa: E402
from stress.problems import Tally, run_in_processes, run_seeds  # noqa: E402

_device = click.option("--device", default="cpu", help="cpu, gpu, or such as sim:gfx942.")
_MOST_SHOWN = 12


def _kind(failure):
    """Its operation and its message, without their numbers."""
    lines = failure.splitlines()
    return lines[0], re.sub(r"\b\d[\d.e+-]*", "", lines[-1])


@click.group(context_settings={"show_default": True})
def main():
    """Stress runs. Each exits with 1 on a failure."""


@main.command()
@_device
@click.option("--count", type=click.IntRange(1), default=1000)
@click.option("--seed", type=click.IntRange(0), default=0, help="The first problem's.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="Processes.")
@click.option(
    "--seconds", type=click.FloatRange(0), help="Fail after so long, with the tally so far."
)
@click.option("--verbose", is_flag=True, help="Print each problem before it runs, in one process.")
def problems(device, count, seed, jobs, seconds, verbose):
    """Random problems between guard bands, each checked against float64."""
    seeds, total = range(seed, seed + count), Tally()
    wanted = launches.built_in(arch_of(device))
    if verbose:
        tallies = [run_seeds(device, seeds, is_loud=True)]
    else:
        tallies = run_in_processes(device, seeds, jobs, seconds)
    shown, ending = set(), ""
    try:
        for tally in tallies:
            for failed, text in tally.failures.items():
                if _kind(text) not in shown and len(shown) < _MOST_SHOWN:
                    shown.add(_kind(text))
                    print(f"seed {failed}: {text}", flush=True)
            total.add(tally)
    except BrokenProcessPool:
        ending = "A process died"
    except TimeoutError:
        ending = "The time ran out"
    end = seed + total.ops.total()
    print(f"{device}, seeds {seed} to {end - 1}: {len(total.failures)} failed")
    print(", ".join(f"{op} {count}" for op, count in total.ops.most_common()))
    print(f"The worst error that passed is {total.worst:.4f} of its bound.")
    print(f"{len(wanted & total.kernels)} of {len(wanted)} built-in kernels ran.")
    if total.failures:
        print(f"Repeat one with --count 1 --seed, of: {list(total.failures)[:100]}")
    if ending:
        print(f"{ending} at seed {end} or soon after. --seed {end} --verbose finds where.")
    sys.exit(bool(ending or total.failures))


@main.command()
@_device
def kernels(device):
    """Every built-in kernel of the device, the planners' helpers too."""
    print(f"{device}: all {every_kernel.check_every_kernel(device)} built-in kernels ran.")


@main.command()
@_device
@click.option("--count", type=click.IntRange(10_000), default=1_000_000)
def calls(device, count):
    """Calls of changing shapes, with memory measured after each tenth."""
    samples = endurance.usage_over(count, device)
    print(*samples, sep="\n")
    if leaks := endurance.leaks(samples, count):
        sys.exit(f"These grow: {', '.join(leaks)}")
    print(f"{device}: memory is flat over {count} calls.")


if __name__ == "__main__":
    main()
