"""What one client may ask of the process that all share. The channel's config limits blocks."""

CONNECTIONS = 1024  # to one node
OPEN_FILES = 10_240  # With the usual 1,024, connections would leave none for the ledger.
CALLS_PER_CONNECTION = 1024
WAITS_PER_IDENTITY = 512  # open streams, and waits for a commit status
HANDSHAKE_SECONDS = 20
IDLE_SECONDS = 300  # of a connection without calls, or a stream without a request or a reader
CALL_SECONDS = 600  # of a simulation, or a wait for a commit status
CLOCK_SKEW_SECONDS = 900  # of a request for blocks, which could otherwise be replayed for ever
WORKERS = 4  # for each organisation's chaincode
QUEUED_SIMULATIONS = 256  # likewise
INLINE_BYTES = 32 * 1024  # Anything larger is worked on in a thread, away from the event loop.
STAGED_SECONDS = 24 * 3600  # for which private values outlive an endorsement that is never committed
MESSAGE_CHARACTERS = 2000  # of an error
