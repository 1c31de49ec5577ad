"""Renames the keys of a state tree."""

from typing import Any

KeyMap = dict[str, "str | tuple[str, KeyMap]"]  # old key -> new key, or (new key, the key map of its value)


def rename_keys(state: Any, key_map: KeyMap) -> Any:
    """Return a copy of the dictionary `state`, or of each dictionary in the list `state`, with `key_map` applied."""
    if isinstance(state, list):
        return [rename_keys(item, key_map) for item in state]
    if state is None:
        return None
    renamed: dict[str, Any] = {}
    for key, value in state.items():
        target = key_map.get(key, key)
        renamed |= {target: value} if isinstance(target, str) else {target[0]: rename_keys(value, target[1])}
    return renamed
