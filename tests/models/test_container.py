import numpy as np

from fmserve.models import container


def test_a_format_1_file_stays_sound_in_a_release_with_a_newer_format(tmp_path, monkeypatch):
    arrays = {"w": np.arange(3.0)}
    old = container.pack("model", {}, arrays)
    with (tmp_path / "old").open("wb") as file:
        old.write(file)
    monkeypatch.setattr(container, "NEWEST_FORMAT", container.NEWEST_FORMAT + 1)
    with (tmp_path / "old").open("rb") as file:
        mapped = container.map_file(file, "model", lambda facts: {"w": (np.float64, 1)})
    mapped.verify()
    assert (mapped.format, mapped.version) == (1, old.version)
    assert container.pack("model", {}, arrays).version == old.version
    assert container.pack("model", {}, arrays, format=2).version != old.version
