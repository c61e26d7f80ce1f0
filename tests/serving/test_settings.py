from pathlib import Path

from fmserve.serving.settings import Settings


def test_a_flag_overrides_a_variable_which_overrides_the_default(monkeypatch):
    for name, value in {"FMSERVE_WORKERS": "3", "FMSERVE_HOST": "::1", "XDG_CACHE_HOME": "/xdg"}.items():
        monkeypatch.setenv(name, value)
    settings = Settings.from_flags(workers=5, host=None)
    assert (settings.workers, settings.host, settings.port, settings.cache_dir) == (
        5,
        "::1",
        8000,
        Path("/xdg/fmserve"),
    )


def test_the_variable_that_kubernetes_makes_for_a_state_is_not_a_port(monkeypatch):
    monkeypatch.setenv("FMSERVE_PORT", "tcp://127.0.0.1:80")
    assert Settings.from_flags().port == 8000
