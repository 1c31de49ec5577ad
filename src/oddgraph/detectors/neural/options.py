"""The options that every neural detector has. Imports no numerical library, so that ``--help`` can use it."""

import math
from dataclasses import dataclass

from oddgraph.detectors.options import DetectorOptions
from oddgraph.options.base import declare_option, make_integer_validator, make_number_validator

MAX_EPOCHS = 300  # the limit under early stopping


@dataclass(kw_only=True, eq=False)
class NeuralOptions(DetectorOptions):
    """Training options. ``epochs=None`` selects early stopping."""

    epochs: int | None = declare_option(
        None, "N", "Train for this many epochs.", int, validate=make_integer_validator(1)
    )
    learning_rate: float = declare_option(
        0.01,
        "RATE",
        "Adam's step size.",
        float,
        validate=make_number_validator(lambda value: 0 < value < math.inf, "a number above 0"),
    )
    device: str = declare_option("auto", "NAME", "auto (the default), cpu or cuda.")
