import sys

import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(scope="session")
def cl(tmp_path_factory):
    """A client of arc-b580 that tests share. Its compiler is `cl.ocloc`, a mock."""
    from driver.client import Client
    from driver.programs import MockOcloc

    ocloc = MockOcloc(tmp_path_factory.mktemp("ocloc"))
    client = Client("arc-b580", tmp_path_factory.mktemp("client"), EMUGPU_OCLOC=str(ocloc.path))
    client.ocloc = ocloc
    return client


@pytest.fixture
def count(cl):
    """The kernel of `programs.COUNT`."""
    from driver.programs import COUNT

    return cl.kernel(cl.build(cl.from_binary(COUNT)), "count")
