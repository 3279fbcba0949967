"""Where each record lives. Every key has one writer, so honest clients meet no read conflict."""

from typing import NamedTuple, Self

CHAINCODE = "learning"


class Slot(NamedTuple):
    """The place of one update in a job. Slots sort in the order in which they happen."""

    round: int
    phase: int
    org: str

    def __str__(self) -> str:
        return f"{self.round:07d}/{self.phase}/{self.org}"

    @classmethod
    def parse(cls, text: str) -> Self:
        round, phase, org = text.split("/")
        return cls(int(round), int(phase), org)


def update_key(org: str, key_id: str) -> str:
    return f"key/{org}/{key_id}"


def endpoint(org: str) -> str:
    return f"endpoint/{org}"


def dataset(org: str, name: str, version: int) -> str:
    return f"dataset/{org}/{name}/{version:07d}"


def budget(org: str, name: str) -> str:
    return f"budget/{org}/{name}"


def job(name: str) -> str:
    return f"job/{name}"


def approval(job: str, org: str) -> str:
    return f"approval/{job}/{org}"


def withdrawal(job: str, org: str) -> str:
    return f"withdrawal/{job}/{org}"


def update(job: str, slot: Slot | str) -> str:
    return f"update/{job}/{slot}"


def cosignature(job: str, org: str) -> str:
    return f"cosignature/{job}/{org}"


def evaluation(job: str, org: str) -> str:
    return f"evaluation/{job}/{org}"


def under(prefix: str) -> tuple[str, str]:
    """The range of the keys that start with `prefix`. Keys are ASCII."""
    return prefix, prefix + "\x7f"
