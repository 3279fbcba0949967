"""Taking part in a job: rounds, the tensor exchange, the ledger and recovery. Knows nothing of torch."""
