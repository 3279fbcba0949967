"""The `learning` chaincode: small, deterministic and free of torch."""
