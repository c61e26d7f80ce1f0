import pytest


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The store of commands that are given none."""
    monkeypatch.setenv("FMSERVE_STORE", str(tmp_path / "store"))
    return str(tmp_path / "store")
