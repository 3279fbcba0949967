"""The simplest write with a key of its own: an admin's `register_dataset`."""

import json
import secrets


def new_name():
    return f"data-{secrets.token_hex(6)}"


def dataset(name, version=1):
    return json.dumps(
        {
            "name": name,
            "version": version,
            "fingerprint": f"blake3:{'0' * 64}",
            "purpose": "a trial",
            "unit": "row",
            "lifetime": {"epsilon_e6": 3_000_000, "delta_e12": 10_000_000},
            "allows_privacy_off": False,
        }
    )
