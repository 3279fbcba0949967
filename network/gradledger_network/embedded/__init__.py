"""A whole network in one process, behind Fabric's own gRPC services."""
