"""What the validator refuses."""


class InvalidIdentity(Exception):
    """The channel does not know this identity, or has revoked it."""

    exit_status = 2


class InvalidConfig(Exception):
    """A channel configuration, or an update to one, that Fabric would refuse."""

    exit_status = 2
