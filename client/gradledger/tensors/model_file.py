"""Tensors by name, to and from safetensors files. What we write is in the canonical order of a `Layout`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, deserialize, safe_open

from gradledger.errors import InputError
from gradledger.tensors.digests import Buffer
from gradledger.tensors.layout import DTYPES, Array, Layout
from gradledger_chaincode.learning.spec import TensorSpec

Tensors = dict[str, Array]

MAX_HEADER_BYTES = 8 << 20  # Far more than any job needs. safetensors would parse 100 MB.
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class ModelFile(NamedTuple):
    tensors: Tensors
    metadata: dict[str, str]


def specs_of(tensors: Tensors) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name=name, dtype=_NAMES[tensors[name].dtype], shape=tensors[name].shape)
        for name in sorted(tensors)
    )


def pieces_of(tensors: Tensors, metadata: Mapping[str, str] | None = None) -> list[Buffer]:
    """A file, in pieces that share the tensors' memory. Without `metadata` it is their payload."""
    layout = Layout(specs_of(tensors), metadata=metadata)
    return [layout.header, *(tensors[each.name].reshape(-1).view(np.uint8).data for each in layout.tensors)]


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"there is no model file {path}; `gradledger model pull` writes one")


def read_model_file(path: Path) -> ModelFile:
    require_file(path)
    try:
        with path.open("rb") as raw:
            if int.from_bytes(raw.read(8), "little") > MAX_HEADER_BYTES:
                raise ValueError("the header is too long")
        with safe_open(path, "numpy") as file:  # Refuses another kind of file before it is loaded.
            metadata = file.metadata() or {}
        tensors = {
            name: np.frombuffer(each["data"], DTYPES[each["dtype"]]).reshape(each["shape"])
            for name, each in deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        }
        specs_of(tensors)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except (SafetensorError, ValidationError, ValueError, KeyError):
        raise InputError(f"{path} is damaged, or is not a safetensors file of a job's tensors") from None
    return ModelFile(tensors, metadata)
