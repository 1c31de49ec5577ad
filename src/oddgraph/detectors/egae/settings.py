"""The options of `EGAE`, and the paper's values for them. Imports no numerical library, for ``--help``."""

from dataclasses import dataclass
from typing import Any

from oddgraph.detectors.neural.options import NeuralOptions
from oddgraph.options.base import (
    Flag,
    declare_option,
    make_choice_validator,
    make_integer_validator,
    make_number_validator,
)

FORMS = ("adapted", "paper", "dominant")
ENHANCEMENTS = ("concatenated", "centralised", "none")
POOLINGS = ("mean", "min", "max")
PAPER_DIMENSION = 64
PAPER_EPOCHS = 300  # the paper does not state its epoch count

# The hyperparameters for each data set, from section 4.3 of the paper.
PAPER_OPTIONS: dict[str, dict[str, Any]] = {
    "cora": {"learning_rate": 0.0003, "alpha": 0.6, "enhancement": "concatenated"},
    "citeseer": {"learning_rate": 0.0004, "alpha": 0.6, "enhancement": "concatenated"},
    "pubmed": {"learning_rate": 0.003, "alpha": 0.99, "enhancement": "concatenated"},
    "blogcatalog": {"learning_rate": 0.005, "alpha": 0.95, "enhancement": "centralised"},
    "flickr": {"learning_rate": 0.002, "alpha": 0.95, "enhancement": "concatenated"},
    "acm": {"learning_rate": 0.005, "alpha": 0.99, "enhancement": "centralised"},
}
PAPER_FLAG = Flag("paper", "DATASET", f"Use the paper's model and its settings for one of {', '.join(PAPER_OPTIONS)}.")


@dataclass(kw_only=True, eq=False)
class Settings(NeuralOptions):
    """Every option of `EGAE`."""

    # "paper" for the equations as printed, "dominant" for the paper's baseline
    form: str = declare_option("adapted", validate=make_choice_validator(*FORMS))
    alpha: float = declare_option(
        0.5,
        "SHARE",
        "The weight of attribute error against structure error.",
        float,
        validate=make_number_validator(lambda value: 0 <= value <= 1, "between 0 and 1"),
    )
    dimension: int = declare_option(32, "N", "The width of the embeddings.", int, validate=make_integer_validator(1))
    hops: int = declare_option(1, "K", "The radius of each node's subgraph.", int, validate=make_integer_validator(1))
    pooling: str = declare_option("mean", "NAME", "mean, min or max.", validate=make_choice_validator(*POOLINGS))
    # "concatenated" is equation 2, and "centralised" is equation 1
    enhancement: str = declare_option(
        "concatenated", "NAME", "concatenated, centralised or none.", validate=make_choice_validator(*ENHANCEMENTS)
    )
    similarity_view: bool = declare_option(True, None, "The second encoder.", bool, negatable=True)
    structure_learning: bool = declare_option(True, None, "The graph-structure-learning decoder.", bool, negatable=True)
    neighbourhood_selection: bool = declare_option(
        False, None, "Score by each node's top predicted links.", bool, negatable=True
    )
