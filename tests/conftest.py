import os
from pathlib import Path

import pytest

from tests.support.networks import BOTH_RUNTIMES, network_fixture


def pytest_runtest_setup(item):
    if item.get_closest_marker("fabric"):
        from gradledger_network.fabric.programs import FabricMissing, find_programs

        try:
            find_programs()
        except FabricMissing as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared():
    """Reference data, kept beside the checkout because its licences differ from ours."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the reference data is not at {folder}")
    return folder


embedded_network = network_fixture("embedded", scope="session")
fabric_network = network_fixture("fabric", scope="session")


@pytest.fixture(params=BOTH_RUNTIMES)
def network(request):
    """A running network of each runtime, shared: use unique names, and never stop or reconfigure it."""
    return request.getfixturevalue(f"{request.param}_network")
