import socket
import subprocess
import sys

import pytest
import requests
import soundfile
import torch

from dddmvc import save
from tests.helpers import REFERENCE, ROOT, SOURCE


@pytest.fixture(scope="module")
def address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-u",
        "-m",
        "dddmvc",
        "serve",
        f"--port={port}",
        "--max-upload=1",
        "--device=cpu",
    ]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert f"http://127.0.0.1:{port}" in next(line for line in server.stdout if "Running on" in line)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def convert_in(page, address, source, reference):
    page.goto(address)
    for box, file in (("source", source), ("reference", reference)):
        page.set_input_files(f"#{box} input[type=file]", file)
        page.wait_for_selector(f"#{box} a[download]")
    page.get_by_role("button", name="Convert").click()


def test_upload_convert_and_download(address, browser, converter, tmp_path):
    page = browser()
    convert_in(page, address, SOURCE, REFERENCE)
    with page.expect_download() as download:
        page.click("#result a[download]")
    download.value.save_as(tmp_path / "result.wav")
    assert soundfile.read(tmp_path / "result.wav")[0] == pytest.approx(
        converter.convert(SOURCE, REFERENCE), abs=1e-4
    )
    page.wait_for_function("[...document.images].filter(image => image.naturalWidth == 720).length == 3")
    assert page.elsewhere == []


def test_a_bad_reference_is_named_on_the_page(address, browser, tmp_path):
    save(tmp_path / "quiet.wav", torch.zeros(16000))
    page = browser()
    convert_in(page, address, SOURCE, tmp_path / "quiet.wav")
    assert page.inner_text(".toast-body").count("quiet.wav: the reference is silent") == 1


def test_it_has_no_analytics_limits_uploads_and_serves_no_other_file(address, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    assert requests.get(f"{address}/config").json()["analytics_enabled"] is False
    for path in (tmp_path / "private.txt", ROOT / "pyproject.toml", "pyproject.toml"):
        assert requests.get(f"{address}/gradio_api/file={path}").status_code == 403
    assert (
        requests.post(
            f"{address}/gradio_api/upload", files={"files": ("a.wav", bytes(2 * 10**6))}
        ).status_code
        == 413
    )
