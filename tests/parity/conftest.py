import pytest

from dddmvc.cli import main
from dddmvc.weights.parts import Model
from tests.parity.goldens import write_checkpoint


@pytest.fixture(scope="session")
def official_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    names = {"--model": "dddm_model", "--vocoder": "dddm_vocoder", "--f0-vqvae": "f0_vqvae"}
    return {flag: write_checkpoint(name, folder) for flag, name in names.items()}


@pytest.fixture(scope="session")
def imported_folder(official_files, xls_r, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    files = [str(word) for pair in official_files.items() for word in pair]
    main(["import", *files, "--encoder", str(xls_r), "--output", str(folder)])
    return folder


@pytest.fixture(scope="session")
def imported(imported_folder):
    return Model.load(imported_folder)
