"""What all torch detectors share: options, the base class with its training loop, and sparse operators.

`options` and `detector` can be imported without torch.
"""
