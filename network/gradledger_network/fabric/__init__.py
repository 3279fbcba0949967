"""Real Hyperledger Fabric, as native processes or in containers."""
