"""Lengths of sequences that suit an attention problem, and how many scores they have."""


def spread(tokens: int, sequences: int, longest: int | None) -> list[int]:
    """Even lengths; or, as the cost model assumes, as many of `longest` as leave the rest one."""
    if longest is None or not sequences:
        each, longer = divmod(tokens, max(sequences, 1))
        return [each + (index < longer) for index in range(sequences)]
    lengths = []
    for index in range(sequences):
        kept = min(sequences - 1 - index, max(tokens - (longest if index == 0 else 1), 0))
        lengths.append(min(longest, tokens - kept))
        tokens -= lengths[-1]
    return lengths


def visible_scores(queries: int, keys: int, diagonal: int, left: int, right: int) -> int:
    """Query i sees key j if j - i lies from `diagonal - left` to `diagonal + right`; -1 is open."""

    def ramp(steps: int) -> int:
        """The sum of min(t, keys) for t from 1 to `steps`."""
        rising = min(max(steps, 0), keys)
        return rising * (rising + 1) // 2 + (max(steps, 0) - rising) * keys

    def up_to(offset: int) -> int:
        return ramp(queries + offset) - ramp(offset)

    most = queries * keys if right < 0 else up_to(diagonal + right)
    return most - (0 if left < 0 else up_to(diagonal - left - 1))
