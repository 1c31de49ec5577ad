"""Dense codes for combinations of integer columns."""

import numpy as np

_MAX_SLOTS_PER_KEY = 8  # a table of all possible keys is faster than a sort up to about this size


def encode_keys(*columns: np.ndarray) -> np.ndarray:
    """Return a code from 0 for each distinct combination of `columns`, in lexicographic order.

    The columns hold integers of at least -1, and the product of their ranges is below 2 ** 63.
    """
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        keys = keys * (int(column.max(initial=0)) + 2) + column + 1
    if keys.max(initial=0) > _MAX_SLOTS_PER_KEY * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    is_used = np.zeros(keys.max(initial=0) + 1, bool)
    is_used[keys] = True
    used_keys, codes = np.flatnonzero(is_used), np.empty(len(is_used), np.int64)
    codes[used_keys] = np.arange(len(used_keys))
    return codes[keys]
