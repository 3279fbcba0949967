"""From a trained `BloodConvNet`'s tensors to the network that queries run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradledger_analytics.doping.convnet import ConvNet

ABNORMAL = ("1", "true", "yes", "abnormal", "atypical", "doped", "positive")
NORMAL = ("0", "false", "no", "normal", "typical", "clean", "negative")


def from_weights(tensors: Mapping[str, Any], *, abnormal: int, **description: Any) -> ConvNet:
    """`abnormal` is that class's place among the two outputs, whose difference is the log-odds."""
    weights = {name.replace(".", "_"): np.array(tensor.tolist()) for name, tensor in tensors.items()}
    for name in ("output_weight", "output_bias"):
        weights[name] = weights[name][abnormal] - weights[name][1 - abnormal]
    return ConvNet(**description, **{name: values.tolist() for name, values in weights.items()})
