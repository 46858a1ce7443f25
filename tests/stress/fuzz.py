"""Fuzzes one reader under atheris, guided by the coverage of the package's Python.

python tests/stress/fuzz.py kernel_sets [libFuzzer's options, such as -runs=20000]
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["ck_tile_py"]):
    # The package would load these only on first use, and so without instrumentation.
    import ck_tile_py._public
    import ck_tile_py.tuning  # noqa: F401
    from stress.mutations import mutated
    from stress.readers import READERS, isolated


def main(name, *options):
    make_samples, check = READERS[name]

    def mutate(data, most_bytes, seed):
        dice = random.Random(seed)
        if dice.random() < 0.2:
            return atheris.Mutate(data, most_bytes)
        return mutated(dice, data, dice.choice(samples))[:most_bytes]

    with isolated():
        # libFuzzer ends the process itself, so the folder stays.
        samples, corpus = make_samples(), Path(tempfile.mkdtemp(prefix=f"ck_tile_py-{name}-"))
        for index, sample in enumerate(samples):
            (corpus / str(index)).write_bytes(sample)
        usual = ["-max_len=20000", "-timeout=60", f"-artifact_prefix={corpus}-"]
        atheris.Setup([sys.argv[0], str(corpus), *usual, *options], check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in READERS:
        sys.exit(f"name a reader: {', '.join(READERS)}")
    main(*sys.argv[1:])
