"""The records of the `learning` chaincode. `keys` says where each is stored."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from pydantic import Field
from pydantic_core import to_json

from gradledger_chaincode.learning.frozen import FORMAT_1
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.spec import (
    EPSILON_UNIT,
    MAX_PARTICIPANTS,
    Count,
    Digest,
    JobSpec,
    Name,
    PrivacyCost,
    Record,
    Sha256,
    Unit,
    sha256_of,
)

MAX_RECORD_BYTES = 1 << 17
RSA_BITS = range(2048, 8193)
PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
MODEL = "model"

SlotName = Annotated[str, Field(pattern=r"^[0-9]{7}/[0-9]/[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Metrics = Annotated[dict[Name, float], Field(max_length=32)]
Sizes = Annotated[dict[str, Annotated[Count, Field(gt=0)]], Field(max_length=MAX_PARTICIPANTS)]
Reason = Literal["shape", "size", "not-finite", "digest", "unavailable"]


def gradient_for(org: str) -> str:
    """A manifest's name for the gradient taken at `org`'s model."""
    return f"gradient:{org}"


class UpdateKey(Record):
    """An RSA public key whose signatures make an organisation's updates."""

    public_key: Annotated[str, Field(max_length=2048)]
    revoked: bool = False

    @property
    def id(self) -> str:
        der = self.rsa.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.PKCS1)
        return hashlib.sha256(der).hexdigest()[:32]

    @property
    def rsa(self) -> rsa.RSAPublicKey:
        return _load_rsa(self.public_key)


@lru_cache(maxsize=1024)
def _load_rsa(pem: str) -> rsa.RSAPublicKey:
    key = serialization.load_pem_public_key(pem.encode())
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size not in RSA_BITS:
        raise ValueError("not an RSA key of an accepted size")
    return key


class Endpoint(Record):
    """Where an organisation serves its tensors."""

    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9.:-]{0,252}$")]
    port: Annotated[int, Field(ge=1, le=65535)]

    @classmethod
    def at(cls, address: str) -> Self:
        host, _, port = address.rpartition(":")
        return cls.model_validate({"host": host.strip("[]"), "port": port})


class DataSet(Record):
    name: Name
    version: Annotated[int, Field(ge=1, lt=10**7)]
    fingerprint: Digest
    purpose: Annotated[str, Field(max_length=500)]
    unit: Unit
    lifetime: PrivacyCost
    allows_privacy_off: bool


class Budget(Record):
    """What a data set's approvals have reserved, over all its versions."""

    version: int
    reserved: PrivacyCost = Field(default_factory=PrivacyCost)


class Job(Record):
    spec: JobSpec
    creator: str
    tx_id: str

    @staticmethod
    def around(spec: bytes, creator: str, tx_id: str) -> bytes:
        """The record's bytes, which hold the spec's exactly."""
        return b'{"spec":%b,"creator":%b,"tx_id":%b}' % (spec, to_json(creator), to_json(tx_id))

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        job = super().from_bytes(data)
        job.spec.pin_digest(_digest_of_spec_in(data))
        return job


@lru_cache(maxsize=64)
def _digest_of_spec_in(job: bytes | str) -> str:
    stored = job.encode() if isinstance(job, str) else job
    return sha256_of(stored.removeprefix(b'{"spec":').rpartition(b',"creator":')[0])


class Approval(Record):
    job: Name
    spec: Sha256
    dataset: Name
    version: Count
    rows: Count
    # What the noise on `rows` cost. It is never refunded, since the count is public from here on.
    count_cost: PrivacyCost = Field(default_factory=PrivacyCost)
    test_dataset: Name | None = None
    test_version: Count = 0

    def to_bytes(self) -> bytes:
        """With no optional field set, it serves a job of any format."""
        return self.model_dump_json(exclude_defaults=True).encode()


class Withdrawal(Record):
    job: Name
    started: bool


class Stop(Record):
    """A participant's consent to release the job early, once it has run `after` rounds."""

    job: Name
    after: Count = 0


def agreed_stop(spec: JobSpec, stops: Mapping[str, Stop], withdrawn: Collection[str]) -> int | None:
    """The round after which the job ends, once all who still take part have asked for that."""
    remaining = [stops.get(org) for org in spec.graph if org not in withdrawn]
    return max(stop.after for stop in remaining if stop) if remaining and all(remaining) else None


class Spending(Record):
    """All that the sender's accountant has counted in this job, up to and including this record."""

    steps: Count
    noise_multiplier: Annotated[float, Field(ge=0)]
    sample_rate: Annotated[float, Field(ge=0, le=1)]
    epsilon_e6: Count

    @property
    def epsilon(self) -> float:
        return self.epsilon_e6 / EPSILON_UNIT


class Rejection(Record):
    slot: SlotName
    reason: Reason


Rejections = Annotated[tuple[Rejection, ...], Field(max_length=MAX_PARTICIPANTS)]


class Manifest(Record):
    """It reads every format. A field's default is what the formats without that field mean."""

    format: Literal[1, 2] = 1
    job: Name
    spec: Sha256
    round: Count
    phase: Count
    org: Name
    dataset_version: Count
    tensors: Annotated[dict[str, Digest], Field(min_length=1, max_length=MAX_PARTICIPANTS)]
    parents: Annotated[tuple[SlotName, ...], Field(max_length=MAX_PARTICIPANTS)] = ()
    rejected: Rejections = ()
    metrics: Metrics = Field(default_factory=dict)
    spent: Spending | None = None
    # SHA-256 of each parent's text. The sender's own last manifest comes first, which makes a chain.
    parent_digests: Annotated[tuple[Sha256, ...], Field(max_length=MAX_PARTICIPANTS)] = ()
    # The bytes in each of `tensors` that is not in the spec's layout, such as a masked vector.
    sizes: Sizes = Field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return self.model_dump_json(include=FORMAT_1["Manifest"] if self.format == 1 else None).encode()

    @property
    def slot(self) -> Slot:
        return Slot(self.round, self.phase, self.org)


class RsaSigned(Record):
    """A record's exact text, and the RSA-PSS signature over it in base 64."""

    signed: str
    key_id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    signature: Annotated[str, Field(max_length=1400)]

    def verify(self, key: UpdateKey) -> None:
        """Raises `InvalidSignature`, or `ValueError` if the signature is not base 64."""
        key.rsa.verify(
            base64.b64decode(self.signature, validate=True), self.signed.encode(), PSS, hashes.SHA256()
        )


class Update(RsaSigned):
    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_bytes(self.signed)


class Release(Record):
    """Whose final updates count, the block that holds the last of them, and the model that they make."""

    finals: Annotated[tuple[Name, ...], Field(max_length=MAX_PARTICIPANTS)]
    block: Count
    block_hash: Sha256
    model: Digest


class CoSignature(Record):
    job: Name
    release: Release
    rejected: Rejections = ()


class Evaluation(Record):
    """How the released model does on one organisation's own held-out rows."""

    job: Name
    model: Digest
    metrics: Metrics
    spent: Spending | None = None


def agreed_release(spec: JobSpec, cosignatures: Iterable[CoSignature]) -> Release | None:
    """The release that a majority of the participants signed, if there is one."""
    votes = Counter(cosignature.release for cosignature in cosignatures)
    return next((release for release, count in votes.items() if count >= spec.majority), None)


def release_weights(spec: JobSpec, approvals: Mapping[str, Approval]) -> dict[str, int]:
    """`approvals` are those of the organisations whose final updates count."""
    if spec.release_weights == "equal":
        return dict.fromkeys(approvals, 1)
    return cap_rows(spec, {org: approval.rows for org, approval in approvals.items()})


def cap_rows(spec: JobSpec, rows: Mapping[str, int]) -> dict[str, int]:
    if not spec.caps_rows:
        return dict(rows)
    total = sum(rows.values())
    return {org: min(count, max(1, total - count)) for org, count in rows.items()}


class JobStatus(Record):
    """A job's standing, derived from its records."""

    state: Literal["pending", "running", "released", "abandoned"]
    job: Job
    spec_digest: Sha256
    approvals: dict[str, Approval]
    withdrawals: dict[str, Withdrawal]
    cosignatures: dict[str, CoSignature]
    evaluations: dict[str, Evaluation]
    release: Release | None
    stops: dict[str, Stop] = Field(default_factory=dict)

    def to_bytes(self) -> bytes:
        include = FORMAT_1["JobStatus"] if self.job.spec.format == 1 else None
        return self.model_dump_json(include=include).encode()

    def model_post_init(self, _: object) -> None:
        self.job.spec.pin_digest(self.spec_digest)
