"""One log for all the lives of a client."""

import json
import os
import sys
from contextlib import suppress

import psutil

from gradledger.errors import GradledgerError
from tests.faults.taps import tell


def live(log, work, *arguments):
    with log.open("a") as file:
        for descriptor in 1, 2:
            os.dup2(file.fileno(), descriptor)
    tell(born=os.getpid())
    try:
        work(*arguments)
    except (GradledgerError, OSError) as error:  # The command line shows these as one line.
        sys.exit(f"error: {error}")


def facts_in(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{") and line.endswith("}")]


class Log:
    """`life` holds the latest value of each fact that the newest process has told."""

    def __init__(self, path):
        self.path, self._read, self._life = path, 0, {}
        path.touch()

    @property
    def life(self):
        with self.path.open("rb") as file:
            file.seek(self._read)
            whole_lines = b"".join(file.read().rpartition(b"\n")[:2])
        self._read += len(whole_lines)
        for facts in facts_in(whole_lines.decode(errors="replace")):
            self._life = facts if "born" in facts else self._life | facts
        return self._life

    def writer(self):
        """The newest process, if it lives. An ended one's id soon belongs to another, which is not ours."""
        with suppress(psutil.NoSuchProcess, OSError):
            process = psutil.Process(self.life["born"])
            if self.path.samefile(f"/proc/{process.pid}/fd/1"):
                return process
        return None
