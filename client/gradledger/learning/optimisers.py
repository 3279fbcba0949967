"""The optimiser of a job that brings none."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim import SGD, Adam, Optimizer

from gradledger.learning.settings import Settings
from gradledger_chaincode.learning.spec import JobSpec

WANDER = 0.38
CAP = 1.0


def default_optimizer(weights: Sequence[Tensor], spec: JobSpec, walk: float) -> Optimizer:
    """`walk` is how far the job's noise would move one weight of the release at a learning rate of 1."""
    training = Settings.of(spec).training
    if training.optimizer == "adam":
        return Adam(weights, training.learning_rate or 0.01, weight_decay=training.weight_decay)
    rate = min(CAP / training.clip, WANDER / walk) if walk else 0.5
    rate = training.learning_rate or rate * (1 - training.momentum)
    return SGD(weights, rate, momentum=training.momentum, weight_decay=training.weight_decay)
