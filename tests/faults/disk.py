"""A small disk of our own, to fill."""

import errno
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(path, megabytes):
    """Mounts a tmpfs at `path`. Yields None, or why it could not; `path` is then a plain folder."""
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path]
    mounting = subprocess.run(command, capture_output=True, text=True)
    if mounting.returncode:
        yield mounting.stderr.strip()
        return
    try:
        yield None
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@contextmanager
def filled(path):
    assert path.is_mount()
    ballast = path / "ballast"
    with pytest.raises(OSError) as failure, ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    assert failure.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        ballast.unlink()
