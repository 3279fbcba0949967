import json
import time

import pytest

from gradledger_network import runtimes
from gradledger_network.host.processes import Processes
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import running_network

WRONG_CLOCK = """
import datetime, os, sys, types, time as true
import grpc._server  # It keeps the true clock, as its C core does.

time = sys.modules["time"] = types.ModuleType("time")
vars(time).update(vars(true))
time.time = lambda: true.time() + int(os.environ["SKEW"])
time.time_ns = lambda: int(time.time() * 1e9)


class Datetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


datetime.datetime = Datetime
print(datetime.datetime.now().timestamp(), flush=True)
"""


@pytest.mark.fabric
@pytest.mark.slow
def test_endorsers_whose_clocks_differ_agree(tmp_path):
    """Any three endorsers have three clocks, a year or more apart."""
    (tmp_path / "sitecustomize.py").write_text(WRONG_CLOCK)
    with running_network(tmp_path / "network", "fabric") as folder:
        processes = Processes(folder.path)
        skews = {f"learning.{org}": 400 * 86400 * place for place, org in enumerate(ORGS)}
        for name, skew in skews.items():
            command = json.loads((folder.path / "run" / f"{name}.process").read_bytes())["command"]
            processes.stop([name])
            processes.log_path(name).unlink()
            processes.start(name, command, env={"PYTHONPATH": str(tmp_path), "SKEW": str(skew)})
        runtimes.up(folder)
        for name, skew in skews.items():
            shown = float(processes.log_path(name).read_text().split()[0])
            assert shown == pytest.approx(time.time() + skew, abs=3600)
        with IdleJob(folder) as job:
            job.start()
            assert job.release()["finals"] == ORGS
            job.require_audit(tmp_path / "export")
