"""Fabric's rules for identities, policies, configuration and transactions, free of I/O.

The embedded peer and the offline audit both judge blocks with `validator.validate_block`.
"""
