"""The flags of every driver. Nothing here is slow to import."""

import click

from ..ck_flags import Decorator, Switch, Words, flag, switch, together

SIZE = click.IntRange(0)
POSITIVE = click.IntRange(1)
FILLS = Words("0 random", "1 linear", "2 ones constant")
SCHEDULE_FLAGS = together(
    flag("-split_k", POSITIVE, None, "Cut each sum into so many parts."),
    flag("--schedule", str, None, "data_parallel, split_k:4, stream_k:tree and so on."),
)
SAMPLE_FLAG = flag("--sample", POSITIVE, None, "Check only about so many rows, which is faster.")


def common_flags(*, warmup: int, repeat: int, seed: int, flush_cache: bool) -> Decorator:
    return together(
        flag("--device", str, None, "cpu, gpu, gpu:1 or sim:gfx942. Default: a GPU, else the CPU."),
        flag("--kernel", str, None, "A name, or fields as in tile=128x128x64,pipeline=mem."),
        switch("-kname", False, "Print the kernel's config too."),
        flag(
            "-v --verify",
            Words("0 none false", "1 cpu true", "2 gpu"),
            "1",
            "Check the result: 0 not at all, 1 on the CPU, 2 on the GPU.",
            cls=Switch,
        ),
        flag("-seed", SIZE, seed, "Of the random operands. 0 draws one."),
        flag("-warmup", SIZE, warmup, "Calls before those that are timed."),
        flag("-repeat", POSITIVE, repeat, "Timed calls."),
        flag("-timer", Words("gpu", "cpu"), "gpu", "Without a GPU, both are the host's clock."),
        switch("-flush_cache", flush_cache, "Before each timed call."),
        flag(
            "--json",
            str,
            None,
            "Print JSON in place of the report, or write it to FILE.",
            cls=Switch,
            metavar="[FILE]",
        ),
        flag("-jsonfile", str, None, "The same as --json FILE.", metavar="FILE"),
    )


def is_given(name: str) -> bool:
    """Whether the command line has this flag."""
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE
