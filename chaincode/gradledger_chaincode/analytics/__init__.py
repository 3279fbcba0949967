"""The `analytics` chaincode: blood samples, findings, and the queries that a peer answers."""
