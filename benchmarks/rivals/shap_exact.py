"""Time shap's exact Shapley values of the blood ConvNet, after a first call has compiled them.

The network runs as three float32 matrix products, which is faster than torch's convolutions at this size.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import shap

BLOCK_ROWS = 1024  # Stays in the cache.

task = json.loads(Path(sys.argv[1]).read_text())
model, samples, background = task["model"], np.array(task["samples"]), np.array(task["background"])
positions = samples.shape[1]


def dense(layer):
    taps = np.transpose(model[f"{layer}_weight"])
    weight = sum(np.kron(np.eye(positions, k=1 - offset), tap) for offset, tap in enumerate(taps))
    return weight.astype(np.float32), np.tile(model[f"{layer}_bias"], positions).astype(np.float32)


layers = [dense("first"), dense("second")]
output = (np.tile(model["output_weight"], positions) / positions).astype(np.float32)


def probability(rows):
    standard = ((rows - model["centre"]) / model["scale"]).astype(np.float32)
    log_odds = np.empty(len(rows))
    for start in range(0, len(rows), BLOCK_ROWS):
        block = standard[start : start + BLOCK_ROWS]
        for weight, bias in layers:
            block = block @ weight
            block += bias
            np.maximum(block, 0, out=block)
        log_odds[start : start + BLOCK_ROWS] = block @ output
    return 1 / (1 + np.exp(-log_odds - model["output_bias"]))


explainer = shap.explainers.Exact(probability, shap.maskers.Independent(background, len(background)))
explainer(samples[:2], silent=True)
for _ in range(int(sys.argv[2])):
    started, cpu = time.perf_counter(), time.process_time()
    values = explainer(samples, silent=True).values
    times = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}
    print(json.dumps({**times, "values": values.tolist()}))
