"""What a built-in model's file says about itself, so that it can be used with no ledger at hand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import JsonValue, ValidationError

from gradledger.errors import InputError
from gradledger.terms.settings import Settings
from gradledger_chaincode.contract import describe_invalid
from gradledger_chaincode.learning.formats import Formatted
from gradledger_chaincode.learning.spec import MAX_SPEC_BYTES, JobSpec, Name, Record, Sha256

KEY = "gradledger"  # In the metadata of a safetensors file.


class Card(Record):
    """`model` and `data` are those sections of the spec, as they are stored."""

    format: Literal[1] = 1
    job: Name
    spec: Sha256
    model: dict[str, JsonValue]
    data: dict[str, JsonValue]

    @property
    def settings(self) -> Settings:
        return Settings.checked({"model": self.model, "data": self.data}, self.job)


def card_of(spec: JobSpec) -> Card | None:
    """None where the participants bring their own model or data."""
    model, data = spec.settings.get("model"), spec.settings.get("data")
    if not (isinstance(model, dict) and isinstance(data, dict)):
        return None
    return Card(job=spec.name, spec=spec.digest, model=model, data=data)


def metadata_of(card: Card | None) -> dict[str, str]:
    return {KEY: card.model_dump_json()} if card else {}


def read_card(metadata: Mapping[str, str], path: Path) -> Card | None:
    if KEY not in metadata:
        return None
    if len(metadata[KEY]) > MAX_SPEC_BYTES:
        raise InputError(f"{path} has a damaged description: it is longer than any job's spec")
    try:
        if Formatted.from_bytes(metadata[KEY]).format > 1:
            raise InputError(f"{path} was written by a newer gradledger: upgrade")
        return Card.from_bytes(metadata[KEY])
    except ValidationError as error:
        raise InputError(f"{path} has a damaged description: {describe_invalid(error)}") from None
