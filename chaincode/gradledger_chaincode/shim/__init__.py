"""Serves a contract to Fabric peers as an external chaincode service."""
