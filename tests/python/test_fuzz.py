"""The readers of files and of GPU_TARGETS, on valid input with a few random changes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stress.mutations import mutated
from stress.readers import READERS, isolated

EXAMPLES = {"kernel_sets": 150, "tuning": 150, "problems": 400, "targets": 200}


@pytest.fixture(autouse=True)
def _isolated():
    with isolated():
        yield


@pytest.mark.parametrize("reader", READERS)
def test_any_input_is_read_right_or_refused(reader):
    make_samples, check = READERS[reader]
    samples, outcomes = make_samples(), set()
    assert [sample for sample in samples if not check(sample)] == []

    @settings(max_examples=EXAMPLES[reader])
    @given(dice=st.randoms(use_true_random=True), changes=st.integers(1, 3))
    def test(dice, changes):
        data = dice.choice(samples)
        for _ in range(changes):
            data = mutated(dice, data, dice.choice(samples))
        outcomes.add(check(data))

    test()
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("reader", "start", "run", "end", "is_valid"),
    [
        ("problems", "1 2", " ", "3", True),
        ("problems", "1 2 3 ", "gemm ", "", False),
        ("problems", "1 2 3 activation=", "relu", "", False),
        ("targets", "gfx942", ":xnack+", ":", False),
    ],
)
def test_a_long_run_of_one_word(reader, start, run, end, is_valid):
    """A reader whose time grew with its square would take minutes."""
    assert READERS[reader][1](f"{start}{run * 100_000}{end}".encode()) == is_valid


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=30)
@given(data=st.binary() | st.text().map(str.encode))
def test_noise_is_read_right_or_refused(reader, data):
    READERS[reader][1](data)
