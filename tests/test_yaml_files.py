import pytest

from dddmvc import InputError
from dddmvc.common.yaml_files import parse_value, read_mapping
from dddmvc.training.preset import read_config
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("text", "value"),
    [("5e-1", 0.5), ("2.E3", 2000.0), ("2027-01-04", "2027-01-04"), ("[1, 1e-3]", [1, 0.001]), ("[a", "[a")],
)
def test_values_are_read_as_they_were_meant(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  workers: 1\nseed: 1\ndata:\n  batch_size: 2\n", "line 4: .* data is given twice"),
        ("data: {workers: 1, 'workers': 2}", "line 1: .* workers is given twice"),
        ("data:\n\tworkers: 1", "line 2: not valid YAML"),
        ("- compact", "name: value"),
        ("stages: [dddm]", "stages"),
        ("stages: {dddm: 3}", "stages"),
    ],
)
def test_a_config_that_is_unclear_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_empty_sections_are_empty_and_merged_keys_may_be_overridden(tmp_path, encoding):
    text = "stages:\r\na: &a {lr: 1, muon: true}\r\nb: {<<: *a, lr: 2}\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    assert read_mapping(tmp_path / "c.yaml") == {"a": {"lr": 1, "muon": True}, "b": {"lr": 2, "muon": True}}


def test_every_bundled_config_is_read():
    assert all(read_mapping(path) for path in (ROOT / "configs").rglob("*.yaml"))
