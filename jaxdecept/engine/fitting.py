"""Fitting windows of given lengths into lanes of one length."""

import bisect

_FEW = 64  # more windows than this leave small gaps under any rule


def place(lengths: list[int], lanes: int, steps: int) -> list[int] | None:
    """Each window's start in the flattened lanes, or None if no way to fit them is found."""
    longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    starts = _best_fit(lengths, longest_first, lanes, steps)
    if starts is None and len(lengths) <= _FEW:
        return _fullest_lanes(lengths, longest_first, lanes, steps)
    return starts


def _best_fit(lengths: list[int], windows: list[int], lanes: int, steps: int) -> list[int] | None:
    """Put each window in turn into the tightest gap."""
    gaps = [(steps, lane * steps) for lane in range(lanes)]  # size and start, kept sorted
    starts = [0] * len(lengths)
    for window in windows:
        length = lengths[window]
        tightest = bisect.bisect_left(gaps, (length, 0))
        if tightest == lanes:
            return None
        size, starts[window] = gaps.pop(tightest)
        bisect.insort(gaps, (size - length, starts[window] + length))
    return starts


def _fullest_lanes(lengths: list[int], windows: list[int], lanes: int, steps: int) -> list[int] | None:
    """Give each lane the longest window left, and the others that fill it best."""
    starts = [0] * len(lengths)
    for lane in range(lanes):
        if not windows:
            break
        reachable = [1 << lengths[windows[0]]]  # bit n of entry i: the windows up to i can total n steps
        for window in windows[1:]:
            reachable.append((reachable[-1] | reachable[-1] << lengths[window]) & ((2 << steps) - 1))
        end, left = reachable[-1].bit_length() - 1, []
        for index in reversed(range(len(windows))):
            if index and reachable[index - 1] >> end & 1:
                left.append(windows[index])
            else:
                end -= lengths[windows[index]]
                starts[windows[index]] = lane * steps + end
        windows = left[::-1]
    return None if windows else starts
