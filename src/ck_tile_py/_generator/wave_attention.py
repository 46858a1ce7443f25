"""The rules of include/ckt/wave/attention's forward pass."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .attention import GpuAttention
from .config import ELEMENT_BYTES, MAX_HEAD_SIZE, Value
from .recipe import Choices, Problem, one_of
from .targets import CPU, Target, gpu_targets
from .wave_choices import VECTOR_BYTES

_SIMDS = 4
_MAX_THREADS = 1024
_MAX_TILE_M = 512
_MAX_TILE_N = 256
# Rows in LDS are whole panels.
_PANEL_BYTES = 64
_WIDEST_PANEL_BYTES = 256
# Addresses, the softmax's state, operands on their way from LDS, and the score terms' temporaries.
_OTHER_REGISTERS = {64: 64, 32: 96}
_GATHERING_REGISTERS = 16
# By computing addresses again at each use.
_SAVED_REGISTERS = 24


def _sides(target: Target) -> list[int]:
    return [32, 16] if target.is_cdna else [16]


def _product_bytes(dtype: str) -> int:
    """Of an element of P and V, for which fp8 is widened to bf16."""
    return max(ELEMENT_BYTES[dtype], 2)


def _multiplies_fp8(target: Target, dtype: str) -> bool:
    """Whether Q.K takes fp8 as it is."""
    return target.backend == "hip" and dtype == "fp8" and "fp8" in target.byte_floats


def _key_bytes(target: Target, dtype: str) -> int:
    return 1 if _multiplies_fp8(target, dtype) else _product_bytes(dtype)


@dataclass(frozen=True, kw_only=True)
class WaveAttention(GpuAttention):
    """wave_m waves share out the queries, and wave_n waves V's columns."""

    wave_m: int
    wave_n: int
    warp_tile_m: int
    warp_tile_n: int

    description = "a qr attention kernel"
    pipeline_name = "qr"

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return given["arch"] != CPU and given["op"] in ("attention", "attention_kvcache")

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        fixed = super().defaults(given) | {"score_terms": True}
        stated_side = given.get("warp_tile_m", given.get("warp_tile_n"))
        sides = [stated_side] if stated_side else _sides(gpu_targets()[given["arch"]])
        is_decode = given["op"] == "attention_kvcache"

        def options() -> Iterator[dict[str, Any]]:
            for wave_n, side, tile_n in itertools.product((1, 2, 4), sides, (64, 32, 16)):
                wave_m = given.get("wave_m", 2 if is_decode else 4)
                if "tile_m" in given and "wave_m" not in given:
                    fragments = max(given["tile_m"] // side, 1)
                    wave_m = max(m for m in range(1, 9) if fragments % m == 0)
                shape = {"tile_m": wave_m * side, "tile_n": tile_n, "wave_m": wave_m}
                shape |= {"wave_n": wave_n, "warp_tile_m": side, "warp_tile_n": side}
                yield fixed | shape | dict(given)

        recipes = [cls(**fields) for fields in options()]
        valid = [recipe for recipe in recipes if not any(recipe.problems())]
        return dict(vars(next((r for r in valid if r.fits_registers), (valid or recipes)[0])))

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        target, dtype = gpu_targets()[given["arch"]], given["dtype"]
        sides = _sides(target)
        most_waves = _MAX_THREADS // target.wave_size
        rows = given.get("wave_m", 1) * given.get("warp_tile_m", min(sides))
        keys = _PANEL_BYTES // _product_bytes(dtype)
        depth = _PANEL_BYTES // _key_bytes(target, dtype)
        return super().choices(given) | {
            "head_dim": range(depth, MAX_HEAD_SIZE + 1, depth),
            "head_dim_v": range(keys, MAX_HEAD_SIZE + 1, keys),
            "warp_tile_m": sides,
            "warp_tile_n": [given["warp_tile_m"]] if "warp_tile_m" in given else sides,
            "wave_m": range(1, most_waves // given.get("wave_n", 1) + 1),
            "wave_n": range(1, most_waves // given.get("wave_m", 1) + 1),
            "tile_m": range(rows, _MAX_TILE_M + 1, rows),
            "tile_n": range(keys, _MAX_TILE_N + 1, keys),
        }

    def problems(self) -> Iterator[Problem]:
        # Each group of rules relies on those before it.
        for rules in (super().problems, self._size_rules, self._load_rules, self._capacity_rules):
            if broken := list(rules()):
                yield from broken
                return

    def _size_rules(self) -> Iterator[Problem]:
        side = self.warp_tile_m
        allowed = [f"{each}x{each}" for each in _sides(self.target)]
        for problem in one_of(
            "the warp tile", f"{side}x{self.warp_tile_n}", allowed, f"on {self.arch}"
        ):
            yield Problem("unsupported warp tile", ("warp_tile_m", "warp_tile_n"), problem.text)
            return
        if self._threads > _MAX_THREADS:
            text = f"{self._waves} waves are {self._threads} threads; a block has {_MAX_THREADS}"
            yield Problem("too many threads", ("wave_m", "wave_n"), text)
        for name, most in (("tile_m", _MAX_TILE_M), ("tile_n", _MAX_TILE_N)):
            if (size := getattr(self, name)) > most:
                text = f"{name} is {size}, but must be at most {most}"
                yield Problem("tile too large", (name,), text)
        for name, factors in (
            ("tile_m", ("wave_m", "warp_tile_m")),
            ("tile_n", ("warp_tile_n",)),
            ("head_dim_v", ("wave_n", "warp_tile_n")),
        ):
            size, numbers = getattr(self, name), [getattr(self, each) for each in factors]
            if size % (side * (numbers[0] if len(numbers) > 1 else 1)):
                yield Problem(
                    "tile not a multiple of waves x warp tile",
                    (name, *factors),
                    f"{name} is {size}, but must be a multiple of "
                    f"{' x '.join(factors)} = {' x '.join(map(str, numbers))}",
                )
        for name, size in (
            ("head_dim", self._key_bytes),
            ("head_dim_v", self._product_bytes),
            ("tile_n", self._product_bytes),
        ):
            if getattr(self, name) * size % _PANEL_BYTES:
                yield Problem(
                    "rows not whole panels",
                    (name,),
                    f"{name} is {getattr(self, name)}, but must be a multiple of "
                    f"{_PANEL_BYTES // size} for {self.dtype} on {self.arch}",
                )

    def _load_rules(self) -> Iterator[Problem]:
        lanes = self.target.wave_size
        # Transposing narrow elements takes two vectors a lane, to fill whole words.
        for name, vectors in (("head_dim", 1), ("head_dim_v", 4 // self._product_bytes)):
            unit = lanes * vectors * VECTOR_BYTES // ELEMENT_BYTES[self.dtype]
            if (elements := self.tile_n * getattr(self, name)) % unit:
                yield Problem(
                    "tile not a whole number of loads",
                    ("tile_n", name),
                    f"tile_n x {name} is {elements}, but must be a multiple of {unit}, "
                    f"which {lanes} lanes load at once",
                )

    def _capacity_rules(self) -> Iterator[Problem]:
        if self._lds_bytes > self.target.lds_bytes:
            yield Problem(
                "too much LDS",
                ("tile_n", "head_dim", "head_dim_v"),
                f"it needs {self._lds_bytes} bytes of LDS, "
                f"and {self.arch} has {self.target.lds_bytes}",
            )
        if self._held > self._register_limit:
            yield Problem(
                "too many registers",
                ("tile_m", "tile_n", "wave_m", "wave_n", "head_dim", "head_dim_v"),
                f"a lane would hold {self._held} words of Q, scores and output; "
                f"{self._waves} waves leave room for {self._register_limit}",
            )

    @property
    def _key_bytes(self) -> int:
        return _key_bytes(self.target, self.dtype)

    @property
    def _product_bytes(self) -> int:
        return _product_bytes(self.dtype)

    @property
    def _waves(self) -> int:
        return self.wave_m * self.wave_n

    @property
    def _threads(self) -> int:
        return self._waves * self.target.wave_size

    @property
    def _has_cache(self) -> bool:
        return self.op == "attention_kvcache"

    @property
    def _gathers(self) -> bool:
        return self._has_cache or self.dtype == "fp8"

    @property
    def _stage_bytes(self) -> int:
        row = self.head_dim * self._key_bytes + self.head_dim_v * self._product_bytes
        return self.tile_n * row

    @property
    def _loads_to_lds(self) -> bool:
        """Into two stages. Each wave's columns of V are then whole panels."""
        return (
            self.target.family == "cdna4"
            and ELEMENT_BYTES[self.dtype] == 2
            and not self._gathers
            and self.head_dim_v // self.wave_n * self._product_bytes % _PANEL_BYTES == 0
            and 2 * self._stage_bytes <= self.target.lds_bytes
        )

    @property
    def _lds_bytes(self) -> int:
        lines = -(-self.tile_n // self.target.wave_size) * self.target.wave_size
        # For K and V, of two blocks: each row's offset, and its descale.
        table = 4 * lines * (12 if self.dtype == "fp8" else 8)
        return self._stage_bytes * (1 + self._loads_to_lds) + table * self._gathers

    @property
    def _held(self) -> int:
        row = self.head_dim * self._key_bytes // 4 + self.tile_n + self.head_dim_v // self.wave_n
        return self.tile_m // self.wave_m * row // self.target.wave_size

    def _registers(self, *, saving: bool) -> int:
        """An estimate: the compiler is held to the occupancy that follows from it."""
        # K and V can take turns in the same registers, which the addresses of loads to LDS cannot.
        shares = saving and not self._loads_to_lds
        columns = max(self.head_dim, self.head_dim_v) if shares else self.head_dim + self.head_dim_v
        staged = self.tile_n * columns * ELEMENT_BYTES[self.dtype] // 4 // self._threads
        if self._loads_to_lds:
            staged //= 2  # A row and an offset for each vector.
        others = _OTHER_REGISTERS[self.target.wave_size] - _SAVED_REGISTERS * saving
        return self._held + staged + others + _GATHERING_REGISTERS * self._gathers

    @property
    def _register_limit(self) -> int:
        share = self.target.registers_per_simd // -(-self._waves // _SIMDS)
        return min(share, 512 if self.target.is_cdna else 256)

    @property
    def _saves_registers(self) -> bool:
        # Past 256, CDNA's sums go where the softmax cannot reach them without copies.
        return self._registers(saving=False) >= min(self._register_limit, 256)

    @property
    def fits_registers(self) -> bool:
        return self._registers(saving=True) <= min(self._register_limit, 256)

    @property
    def _blocks_per_cu(self) -> int:
        target = self.target
        registers = self._registers(saving=self._saves_registers)
        by_registers = target.registers_per_simd // registers * _SIMDS // self._waves
        return max(min(target.lds_bytes_per_cu // self._lds_bytes, by_registers, 4), 1)

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
            "blocks_per_cu": self._blocks_per_cu,
        }

    @property
    def source(self) -> str:
        fields = ("head_dim", "head_dim_v", "score_terms", "tile_m", "tile_n", "wave_m", "wave_n")
        widest = _WIDEST_PANEL_BYTES // self._product_bytes
        constants: dict[str, Value] = {
            **{name: getattr(self, name) for name in (*fields, "warp_tile_m")},
            "has_cache": self._has_cache,
            "multiplies_fp8": _multiplies_fp8(self.target, self.dtype),
            "loads_to_lds": self._loads_to_lds,
            "panel": math.gcd(self.head_dim, widest),
            "panel_v": math.gcd(self.head_dim_v // self.wave_n, widest),
            "saves_registers": self._saves_registers,
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
        }
        definition = (
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, "
            f"{self._threads}, {self._lds_bytes}, {self._blocks_per_cu})"
        )
        return self.format_source(
            "wave/attention/forward.hpp", "wave::AttentionForward", constants, definition
        )
