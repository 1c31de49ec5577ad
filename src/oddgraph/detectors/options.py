"""The options that every detector has. Imports no numerical library, so that ``--help`` can use it."""

from dataclasses import dataclass

from oddgraph.options.base import declare_option, declare_seed, make_number_validator


@dataclass(kw_only=True, eq=False)
class DetectorOptions:
    """As in scikit-learn, a detector's options are mutable attributes, which `fit` validates."""

    seed: int = declare_seed()
    # The fraction of the fitted graph's nodes that are above ``threshold_``. It has no effect on the scores.
    contamination: float = declare_option(
        0.1, validate=make_number_validator(lambda value: 0 < value <= 0.5, "above 0 and at most 0.5")
    )
