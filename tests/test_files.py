"""The guard that keeps outputs off inputs."""

import pytest

from dddmvc import InputError
from dddmvc.common.files import Guard


@pytest.mark.parametrize(
    "output", ["in/é.wav", "IN/É.WAV", "in/e\u0301.wav", "link/é.wav", "~/in/../in/é.wav", "in"]
)
def test_an_input_is_guarded_under_any_of_its_names(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "in").mkdir()
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(InputError, match=r"not written, because it (is an|holds the) input"):
        Guard([tmp_path / "in" / "é.wav"]).claim(output)


def test_an_output_is_claimed_once(tmp_path):
    guard = Guard([tmp_path / "a.wav"])
    guard.claim(tmp_path / "b.wav", "a.wav")
    with pytest.raises(InputError, match=r"already the output for a\.wav"):
        guard.claim(tmp_path / "b.wav", "c.wav")
