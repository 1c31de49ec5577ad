"""The base class of torch detectors. torch is optional and slow to import, so methods import it on first use."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oddgraph._core import InputError, format_option, show_progress
from oddgraph.detectors.base import BaseDetector
from oddgraph.detectors.neural.options import MAX_EPOCHS, NeuralOptions
from oddgraph.graph import Graph

if TYPE_CHECKING:
    import torch

_EARLY_STOPPING_WINDOW_EPOCHS = 10  # the loss is sampled, so sums over two consecutive windows are compared
_MIN_RELATIVE_IMPROVEMENT = 0.01
_ADAM_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


class NeuralDetector(NeuralOptions, BaseDetector):
    """A detector that trains one torch module. A subclass implements the abstract methods of `BaseDetector`:

    - `_fit_model` builds a network on ``select_device(self.device)``, then calls `_train_network` and `_store_network`.
    - `_rank_nodes` scores with `_copy_network_to_device` and `_fitted_options`.
    - `_export_model` and `_import_model` extend `_export_network` and `_import_network`.

    These methods run only if torch is installed, and import the subclass's torch modules locally.
    """

    losses_: np.ndarray  # (epoch count,) float64
    _network: torch.nn.Module  # on the CPU, so that a fitted detector can be pickled and holds no GPU memory
    _fitted_options: Self  # an unfitted copy: changing an option other than `device` does not affect a fitted model

    def fit(self, graph: Graph, *, known: Any = None) -> Self:
        """Train on `graph`, and store its scores in ``decision_scores_`` and each epoch's loss in ``losses_``."""
        _require_torch()
        return super().fit(graph, known=known)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        _require_torch()
        return super().from_state(state)

    def _train_network(self, network: torch.nn.Module, compute_loss: Callable[[], torch.Tensor]) -> np.ndarray:
        """Train `network` in place, and return each epoch's loss. An epoch is one Adam step on `compute_loss`."""
        import torch
        from torch.optim.adam import adam

        # The functional `adam` replaces `torch.optim.Adam`, whose constructor spends 1.3 s importing torch._dynamo.
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        moments = [[torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)]  # first and second
        steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in parameters]
        max_epochs, losses = self.epochs or MAX_EPOCHS, []
        with show_progress("Training", max_epochs) as report_progress, torch.enable_grad():
            for epoch in range(max_epochs):
                loss = compute_loss()
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                gradients = [gradient.contiguous() for gradient in gradients]  # the fused kernel ignores strides
                with torch.no_grad():
                    adam(
                        parameters, gradients, *moments, [], steps, lr=self.learning_rate, fused=True, **_ADAM_DEFAULTS
                    )
                losses.append(loss.item())
                if not math.isfinite(losses[-1]):
                    raise InputError(f"Training diverged. {self._get_overflow_hint()}")
                report_progress(epoch + 1)
                if self.epochs is None and _has_converged(losses):
                    break
        return np.array(losses)

    def _store_network(self: Self, network: torch.nn.Module, losses: np.ndarray) -> None:
        """Make `network` the fitted one."""
        self._network, self.losses_, self._fitted_options = network.cpu(), losses, replace(self)

    def _copy_network_to_device(self) -> torch.nn.Module:
        return copy.deepcopy(self._network).to(select_device(self.device))

    def _get_training_notes(self) -> tuple[str, ...]:
        if self._fitted_options.epochs is None and len(self.losses_) == MAX_EPOCHS:
            return (f"The loss was still falling after {MAX_EPOCHS} epochs. To go on, set {format_option('epochs')}.",)
        return ()

    def _get_overflow_hint(self) -> str:
        return f"Lower {format_option('learning_rate')}, or scale the attributes."

    def _export_options(self) -> dict[str, Any]:
        return asdict(replace(self._fitted_options, device="auto", contamination=self.contamination))

    def _export_network(self) -> dict[str, Any]:
        """Return the network's state dict as NumPy arrays, and `losses_`. Parameter names are model-file keys."""
        parameters = {name: tensor.numpy() for name, tensor in self._network.state_dict().items()}
        return {"parameters": parameters, "losses": self.losses_}

    def _import_network(self, network: torch.nn.Module, state: dict[str, Any]) -> None:
        """Load the `state` of `_export_network` into the untrained `network`, and make it the fitted one."""
        import torch

        network.load_state_dict({name: torch.tensor(array) for name, array in state["parameters"].items()})
        self._store_network(network, state["losses"])


def select_device(name: str) -> torch.device:
    """Return the device called `name`. "auto" selects a CUDA GPU if one is available, and otherwise the CPU."""
    import torch

    gpu_count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if gpu_count else "cpu")
    available_names = ["cpu", "cuda", *(f"cuda:{index}" for index in range(gpu_count))] if gpu_count else ["cpu"]
    if str(name) not in available_names:
        raise InputError(f"The device {name!r} cannot be used here. Choose from: auto, {', '.join(available_names)}.")
    return torch.device(name)


def _require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError('This detector needs PyTorch. In a clone of oddgraph, run: pip install ".[neural]"')


def _has_converged(losses: list[float]) -> bool:
    """Return whether the last window of `losses` is less than `_MIN_RELATIVE_IMPROVEMENT` below the previous one."""
    window = _EARLY_STOPPING_WINDOW_EPOCHS
    previous_losses, recent_losses = losses[-2 * window : -window], losses[-window:]
    threshold = (1 - _MIN_RELATIVE_IMPROVEMENT) * sum(previous_losses)
    return len(previous_losses) == window and sum(recent_losses) >= threshold
