"""What the agent of a fault run starts: the gradledger command that follows, or else no-op training."""

import sys
from os import environ
from pathlib import Path

from tests.faults.clients import command
from tests.faults.logs import live
from tests.faults.taps import settle_on
from tests.support import idle_trainer

if __name__ == "__main__":
    scratch, org, job = Path(sys.argv[1]), environ["GRADLEDGER_ORG"], environ["GRADLEDGER_JOB"]
    settle_on(scratch / org)
    work = (
        (command, *sys.argv[2:]) if sys.argv[2:] else (idle_trainer.main, environ["GRADLEDGER_DIR"], org, job)
    )
    live(scratch / f"{job}.{org}.log", *work)
