"""Random choices that follow from a seed. Hypothesis would take longer than the problems do."""

import math
import random

import numpy as np
from support import placed

from ck_tile_py._validation import random_array

_TILE_EDGES = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._values = np.random.default_rng(seed)
        # Most problems are small. The others span several tiles, in every dimension at once.
        self.reach = self.weighted({24: 12, 72: 5, 200: 2, 600: 1})
        # Fast kernels need every array of a call to be fit for vector loads.
        self.is_tidy = self.chance(0.4)

    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def size(self, most=math.inf, multiple=1):
        """Rarely zero, and often within one of a tile's edge. `multiple` binds the tidy ones."""
        most, kind = min(most, self.reach), self.random()
        edges = [edge for edge in _TILE_EDGES if edge < most]
        if kind < 0.01:
            return 0
        if kind < 0.1:
            size = self.randint(1, 3)
        elif kind < 0.4 and edges:
            size = self.choice(edges) + self.randint(-1, 1)
        else:
            size = self.randint(1, most)
        return -(-size // multiple) * multiple if self.is_tidy else size

    def placement(self, rank, orders="rc"):
        """Keywords for `placed`."""
        order = self.choice(orders)
        if self.is_tidy or self.chance(0.3):
            return {"order": order, "pad": self.pick(0, 0, 16)}
        steps = [self.pick(1, 1, 1, -1) for _ in range(rank)]
        if rank and self.chance(0.4):
            steps[self.randrange(rank)] = self.pick(2, -3)
        numbers = {"pad": self.randint(0, 9), "offset": self.randint(0, 9)}
        return {"order": order, "steps": tuple(steps), **numbers}

    def array(self, shape, dtype):
        """A view into NaN. Some are read-only, with a stride of zero."""
        stored = list(shape)
        if shape and not self.is_tidy and self.chance(0.08):
            stored[self.randrange(len(shape))] = 1
        values = random_array(self._values, tuple(stored), dtype)
        view = placed(np.asarray(values), **self.placement(len(shape)))
        return view if view.shape == tuple(shape) else np.broadcast_to(view, shape)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.5):
            return shape
        return tuple(self.pick(size, 1) for size in shape[self.randint(0, len(shape)) :])
