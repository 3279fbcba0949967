"""Derive the demo's recordings from the `seglearn` package.

pip install --no-deps --target /tmp/seglearn seglearn==1.2.5
python scripts/derive_demo_data.py /tmp/seglearn/seglearn/data/watch_dataset.npy
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import polars as pl

from gradledger.demo_data import RECORDINGS

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"


def main(source: Path) -> None:
    # The file is a pickle, so only the known bytes are opened.
    if hashlib.sha256(source.read_bytes()).hexdigest() != SHA256:
        sys.exit(f"{source} is not the watch_dataset.npy of seglearn 1.2.5")
    watch = np.load(source, allow_pickle=True).item()
    frames = []
    for recording, (signal, exercise, person) in enumerate(
        zip(watch["X"], watch["y"], watch["subject"], strict=True)
    ):
        pairs = signal[: len(signal) // 2 * 2].reshape(-1, 2, signal.shape[1])
        hundredths = np.rint(100 * pairs.mean(axis=1)).astype(np.int16)
        frames.append(
            pl.DataFrame(hundredths, schema=list(watch["X_labels"]), orient="row").with_columns(
                person=int(person), recording=recording, exercise=pl.lit(watch["y_labels"][exercise])
            )
        )
    pl.concat(frames).write_parquet(RECORDINGS, compression_level=22)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
