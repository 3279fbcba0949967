"""Content addresses. A digest names its algorithm, so that another can follow."""

import re
from pathlib import Path

from blake3 import blake3

Buffer = bytes | bytearray | memoryview
OBJECT_NAME = re.compile(r"blake3-[0-9a-f]{64}\.safetensors")


def finish(hasher: blake3) -> str:
    return f"blake3:{hasher.hexdigest()}"


def digest_of(*parts: Buffer) -> str:
    hasher = blake3()
    for part in parts:
        hasher.update(part)
    return finish(hasher)


def digest_of_file(path: Path) -> str:
    return finish(blake3().update_mmap(path))


def object_name(digest: str) -> str:
    """A tensor file's name in an export's `objects/`."""
    return f"{digest.replace(':', '-')}.safetensors"
