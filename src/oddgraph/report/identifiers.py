"""Abbreviates long IDs, such as addresses and hashes, so that different IDs never look the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from os.path import commonprefix

MAX_UNABBREVIATED_LENGTH = 20
_PREFIX_LENGTH = 10
_SUFFIX_LENGTH = 6
_WINDOW_LENGTH = 6

Segments = tuple[str, ...]  # an ID in pieces, which are alternately visible and elided; the first is visible


def split_long_ids(ids: Iterable[str]) -> dict[str, Segments]:
    """Return the segments of each of `ids` that is longer than `MAX_UNABBREVIATED_LENGTH`.

    The prefix and suffix are visible. IDs that share both also show a window at their first difference, and those
    that would still look the same are visible in full.
    """
    groups = defaultdict(set)
    for text in ids:
        if len(text) > MAX_UNABBREVIATED_LENGTH:
            groups[text[:_PREFIX_LENGTH], text[-_SUFFIX_LENGTH:]].add(text)
    segments_by_id: dict[str, Segments] = {}
    for group in groups.values():
        offset = len(commonprefix(list(group))) if len(group) > 1 else None  # noqa: RUF071
        segments_by_id |= {text: _split_id(text, offset) for text in group}
    counts = Counter(map(join_segments, segments_by_id.values()))
    return {text: parts if counts[join_segments(parts)] == 1 else (text,) for text, parts in segments_by_id.items()}


def abbreviate_ids(ids: Iterable[str]) -> list[str]:
    """Return each of `ids` with an ellipsis in place of its elided segments."""
    ids = list(ids)
    segments_by_id = split_long_ids(ids)
    return [join_segments(segments_by_id.get(text, (text,))) for text in ids]


def join_segments(segments: Segments) -> str:
    return "…".join(segments[::2])


def _split_id(text: str, difference_offset: int | None) -> Segments:
    prefix, middle, suffix = text[:_PREFIX_LENGTH], text[_PREFIX_LENGTH:-_SUFFIX_LENGTH], text[-_SUFFIX_LENGTH:]
    if difference_offset is None:
        return prefix, middle, suffix
    start = max(difference_offset - _PREFIX_LENGTH - 1, 0)
    stop = start + _WINDOW_LENGTH
    return prefix, middle[:start], middle[start:stop], middle[stop:], suffix
