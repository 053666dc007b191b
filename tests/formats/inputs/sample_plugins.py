"""Plug-ins of the stored samples. Their hash is in those, so never edit this file."""

import os

import numpy as np
from torch import nn

from fiqa_lab.models.regressor import Regressor
from fiqa_lab.scorers.scorer import Scorer


class Spread(Scorer):
    def __init__(self, kind, table, offset=0):
        self.size, self.offset = 16, offset
        self.factor = float(np.loadtxt(table)) * (1 if kind == "rising" else -1)

    def __call__(self, faces):
        return self.factor * faces.pixels.std(axis=(1, 2, 3)) + self.offset


class Body(nn.Sequential):
    def __init__(self):
        super().__init__(nn.AvgPool2d(14), nn.Conv2d(3, 2, 3), nn.ReLU())


class Stoppable(Regressor):
    def on_train_epoch_start(self):
        if self.current_epoch and os.environ.get("STOP_SAMPLE"):
            raise KeyboardInterrupt
        super().on_train_epoch_start()


def spread(examples, power=1.0):
    return np.array([examples.crops(row, 16).std() ** power for row in range(len(examples))])
