import shutil

import pytest

from gpuinvariants.labeling.session import open_review_session
from tests.labeling.browsers import launch_browser
from tests.labeling.review_page import open_page
from tests.labeling.server_process import run_server


@pytest.fixture
def directory(result, tmp_path):
    """A copy of the simulated result, which has a model."""
    return shutil.copytree(result, tmp_path / "result")


@pytest.fixture
def session(directory):
    with open_review_session(directory, backend="cpu") as session:
        yield session


@pytest.fixture
def server(directory):
    with run_server(directory) as server:
        yield server


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def open_tab(request):
    with launch_browser(request.param) as open_tab:
        yield open_tab


@pytest.fixture
def page(open_tab, server):
    with open_page(open_tab, server.url) as page:
        yield page
