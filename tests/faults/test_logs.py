"""A fault may strike only a process of its own run."""

import os
import subprocess

from tests.faults.logs import Log


def test_a_log_names_only_a_living_process_that_writes_to_it(tmp_path):
    log = Log(tmp_path / "trainer.log")
    with log.path.open("a", buffering=1) as file:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as trainer:
            print(f'{{"born": {trainer.pid}}}', file=file)
            assert log.writer().pid == trainer.pid
        assert log.writer() is None
        print(f'{{"born": {os.getpid()}}}', file=file)
        assert log.writer() is None
