"""The detectors by name. An entry of `DETECTORS` makes a detector available to `rank`, `load_detector` and the flags.

Classes are named as text and imported on first use, so that ``--help`` loads no numerical library.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from oddgraph._core import InputError, format_flag, make_unknown_name_error
from oddgraph.detectors.egae.settings import PAPER_FLAG, Settings
from oddgraph.detectors.options import DetectorOptions
from oddgraph.options.base import Flag, get_flags


class DetectorEntry(NamedTuple):
    factory: str  # "module:Class" or "module:Class.classmethod", which takes the options as keywords
    options_class: type = DetectorOptions
    presets: tuple[Flag, ...] = ()  # each names a classmethod that takes the flag's value, and then the options

    @property
    def flags(self) -> tuple[Flag, ...]:
        """The flags that this detector has in addition to those of `DetectorOptions`."""
        common_flags = get_flags(DetectorOptions)
        return (
            *self.presets,
            *(flag for name, flag in get_flags(self.options_class).items() if name not in common_flags),
        )


DEFAULT_DETECTOR = "contrast"
DETECTORS = {
    "contrast": DetectorEntry("oddgraph.detectors.contrast.detector:Contrast"),
    "egae": DetectorEntry("oddgraph.detectors.egae.detector:EGAE", Settings, (PAPER_FLAG,)),
    "dominant": DetectorEntry("oddgraph.detectors.egae.detector:EGAE.dominant", Settings),
}


def create_detector(name: str, *, seed: int = DetectorOptions.seed, **options: Any) -> Any:
    """Return an unfitted detector. `options` are named by the `flags` of its entry."""
    if name not in DETECTORS:
        raise make_unknown_name_error("detector", name, DETECTORS)
    for option in options:
        owners = [owner for owner, entry in DETECTORS.items() if any(flag.name == option for flag in entry.flags)]
        if name not in owners:
            raise InputError(f"{format_flag(option)} is not an option of {name}. Add --detector {owners[0]}.")
    factory = resolve_name(DETECTORS[name].factory)
    for preset in DETECTORS[name].presets:
        if preset.name in options:
            return getattr(factory, preset.name)(options.pop(preset.name), seed=seed, **options)
    return factory(seed=seed, **options)
