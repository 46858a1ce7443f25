import ctypes
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import compile_library


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    source = Path(__file__).with_name("index_maps.cpp")
    return ctypes.CDLL(compile_library(source, tmp_path_factory.mktemp("maps") / "maps.so"))


@settings(max_examples=1000)
@given(dividend=st.integers(0, 2**31 - 1), divisor=st.integers(1, 2**31 - 1))
@example(dividend=2**31 - 1, divisor=1)
@example(dividend=2**31 - 1, divisor=2**30 + 1)
def test_fast_division_is_exact(maps, dividend, divisor):
    multiple = dividend - dividend % divisor
    for value in (dividend, multiple, max(multiple - 1, 0)):
        assert maps.quotient(value, divisor) == value // divisor


@given(
    rows=st.integers(1, 50),
    columns=st.integers(1, 50),
    band=st.integers(1, 64),
    dies=st.integers(1, 9),
)
def test_each_tile_goes_to_one_worker(maps, rows, columns, band, dies):
    tiles = [maps.tile(rows, columns, band, dies, worker) for worker in range(rows * columns)]
    assert sorted(tiles) == list(range(rows * columns))


@given(rows=st.integers(1, 2**31 - 1), band=st.integers(1, 64), data=st.data())
def test_huge_grids_follow_the_bands(maps, rows, band, data):
    columns = data.draw(st.integers(1, (2**31 - 1) // rows))
    worker = data.draw(st.integers(0, rows * columns - 1))
    top = worker // (band * columns) * band
    column, below = divmod(worker - top * columns, min(band, rows - top))
    assert maps.tile(rows, columns, band, 1, worker) == (top + below) * columns + column


def test_the_workers_of_one_die_take_a_block_of_tiles(maps):
    for die in range(8):
        tiles = {divmod(maps.tile(64, 64, 8, 8, die + 8 * turn), 64) for turn in range(32)}
        assert tiles == {(8 * die + row, column) for row in range(8) for column in range(4)}


@given(
    row_bytes=st.sampled_from([32, 64, 128, 256, 512]),
    fragment_rows=st.sampled_from([16, 32]),
    row=st.integers(0, 1023),
)
def test_the_swizzle_permutes_whole_chunks_within_a_row(maps, row_bytes, fragment_rows, row):
    def places(row):
        return [
            maps.swizzle(row_bytes, fragment_rows, row, byte) - row * row_bytes
            for byte in range(row_bytes)
        ]

    here = places(row)
    assert [here[place] for place in here] == list(range(row_bytes))
    assert all(place % 16 == byte % 16 for byte, place in enumerate(here))
    assert here == places(row % fragment_rows)
