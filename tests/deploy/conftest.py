import pytest

from tests.support.bundles import write_wheelhouse


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    write_wheelhouse(directory := tmp_path_factory.mktemp("wheels"))
    return directory


@pytest.fixture
def offline_pip(wheelhouse, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
