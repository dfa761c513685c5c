"""Which rows share a batch, and which of those share a device. -1 stands for filler."""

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


def deal(rows: np.ndarray, lengths: np.ndarray, hands: int) -> np.ndarray:
    """Deal rows [B] into [hands, ceil(B / hands)], longest first and to and fro, so hands weigh alike."""
    if hands == 1:
        return rows[None]
    by_length = rows[np.argsort(np.where(rows < 0, 1, -lengths[rows]), kind="stable")]
    rounds = into_batches(by_length, hands)
    rounds[1::2] = rounds[1::2, ::-1]
    return rounds.T
