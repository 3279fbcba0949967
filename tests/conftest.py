import os
from pathlib import Path

import pytest

from tests.support.networks import BOTH_RUNTIMES, network_fixture


def pytest_configure():
    """Parallel workers pick ports from ranges of their own, so none takes those of a stopped network."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        from gradledger_network.host import ports

        os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers fill the cores already.
        share = len(ports.PORTS) // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        ports.PORTS = ports.PORTS[int(worker.removeprefix("gw")) * share :][:share]


def pytest_runtest_setup(item):
    if item.get_closest_marker("fabric"):
        from gradledger_network.fabric.programs import FabricMissing, find_programs

        try:
            find_programs()
        except FabricMissing as error:
            pytest.skip(str(error))
    if item.get_closest_marker("docker"):
        from tests.support.containers import why_not_here

        if reason := why_not_here():
            pytest.skip(reason)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """The last lines say which outside systems the run really met. A skip is easy to miss."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and config.getoption("--say-covered") and not hasattr(config, "workerinput"):
        for system in "Fabric", "Docker", "Node":
            terminal.write_line(f"{system}: {coverage(terminal.stats, system.lower())}")


def pytest_addoption(parser):
    parser.addoption(
        "--say-covered", action="store_true", help="end with whether Fabric, Docker and Node ran"
    )


def coverage(stats, marker):
    passed, failed, errors, skipped = (
        [
            report
            for report in stats.get(outcome, [])
            if marker in dict(getattr(report, "user_properties", ()))
        ]
        for outcome in ("passed", "failed", "error", "skipped")
    )
    reasons = "; ".join(sorted({report.longrepr[2].removeprefix("Skipped: ") for report in skipped}))
    if not (passed or failed or errors):
        return f"NOT covered ({reasons or 'no test of this run uses it'})"
    counts = f"{len(passed)} passed, {len(failed + errors)} failed, {len(skipped)} skipped"
    if marker == "docker":
        from tests.support.containers import provenance

        counts += f", {provenance()}"
    return f"covered: {counts}" + (f" ({reasons})" if reasons else "")


def pytest_itemcollected(item):
    if item.get_closest_marker("slow_on_fabric") and item.get_closest_marker("fabric"):
        item.add_marker("slow")
    item.user_properties += [(marker.name, True) for marker in item.iter_markers()]


@pytest.fixture(scope="session")
def shared():
    """Reference data, kept beside the checkout because its licences differ from ours."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the reference data is not at {folder}")
    return folder


embedded_network = network_fixture("embedded", scope="module")  # Cheap, so no file sees another's jobs.
fabric_network = network_fixture("fabric", scope="session")


@pytest.fixture(params=BOTH_RUNTIMES)
def network(request):
    """A running network of each runtime, shared: use unique names, and never stop or reconfigure it."""
    return request.getfixturevalue(f"{request.param}_network")
