"""Which rows share a batch, and which of those share a device. -1 stands for filler."""

import heapq

import numpy as np

_SWAP_ROUNDS = 12


def into_batches(order: np.ndarray, size: int) -> np.ndarray:
    """[batches, size] rows in the given order; the last batch is topped up with filler."""
    return np.pad(order, (0, -len(order) % size), constant_values=-1).reshape(-1, size)


def even_out(batches: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Swap a few rows between full batches, until each holds about the same number of steps.

    One tight shape then fits nearly every batch, and batches stay a random mix of long and short rows.
    """
    batches = batches.copy()
    full = batches[: len(batches) - int(batches[-1, -1] < 0)]
    pairs = np.arange(len(full) // 2)
    for turn in range(_SWAP_ROUNDS if len(pairs) and lengths.any() else 0):
        totals = lengths[full].sum(1)
        ranked = np.argsort(totals, kind="stable")
        light, heavy = ranked[pairs], ranked[::-1][pairs]
        gap = totals[heavy] - totals[light]
        partners = np.roll(np.arange(full.shape[1]), turn)
        gap_after = np.abs(gap[:, None] - 2 * (lengths[full[heavy]] - lengths[full[light][:, partners]]))
        slot = gap_after.argmin(1)
        helps = gap_after[pairs, slot] < gap
        given, taken = (heavy[helps], slot[helps]), (light[helps], partners[slot[helps]])
        full[given], full[taken] = full[taken], full[given]
    return batches


def deal(rows: np.ndarray, lengths: np.ndarray, shares: int) -> np.ndarray:
    """Deal rows [B] into [shares, ceil(B / shares)], longest first and to and fro, so shares weigh alike."""
    if shares == 1:
        return rows[None]
    by_length = rows[np.argsort(np.where(rows < 0, 1, -lengths[rows]), kind="stable")]
    rounds = into_batches(by_length, shares)
    rounds[1::2] = rounds[1::2, ::-1]
    return rounds.T


def training_batches(rows: np.ndarray, lengths: np.ndarray, size: int, seed: int, epoch: int) -> np.ndarray:
    """[steps, size] an epoch's batches. They follow from the seed and the epoch's number alone."""
    order = np.random.default_rng([seed, epoch]).permutation(len(rows))
    return even_out(into_batches(rows[order], size), lengths)


def into_shards(batches: np.ndarray, lengths: np.ndarray, devices: int, parts: int) -> np.ndarray:
    """[steps, size] to [steps, devices, parts, slots]. A step adds up the gradients of its parts."""
    if devices == parts == 1:
        return batches[:, None, None]
    return np.array(
        [
            np.stack([deal(part, lengths, devices) for part in deal(rows, lengths, parts)], 1)
            for rows in batches
        ]
    )


def balanced_shards(lengths: np.ndarray, batches: int, devices: int, slots: int) -> np.ndarray:
    """[batches, devices, slots] all rows, each in turn from the longest given to the lightest shard.

    It takes longer than `prediction_shards`, and is more even where a shard holds few rows.
    """
    shards = np.full((batches * devices, slots), -1)
    with_room = [(0, 0, shard) for shard in range(len(shards))]  # a heap of steps, rows and number
    for row in np.argsort(-lengths, kind="stable").tolist():
        steps, count, shard = heapq.heappop(with_room)
        shards[shard, count] = row
        if count + 1 < slots:
            heapq.heappush(with_room, (steps + int(lengths[row]), count + 1, shard))
    return shards.reshape(batches, devices, slots)


def prediction_shards(
    rows: np.ndarray, lengths: np.ndarray, batches: int, devices: int, slots: int
) -> np.ndarray:
    """[batches, devices, slots] the rows, dealt so that all shards weigh alike."""
    dealt = deal(rows, lengths, batches * devices)
    filled = np.pad(dealt, ((0, 0), (0, slots - dealt.shape[1])), constant_values=-1)
    return filled.reshape(batches, devices, slots)
