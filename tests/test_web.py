"""The page in a real browser, and its server, on the tiny model."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import av
import pytest
import requests
import soundfile
import torch
from playwright.sync_api import expect, sync_playwright

from dddmvc import Voice, VoiceConverter, save
from dddmvc.audio.decode import load
from dddmvc.web.server import CONTENT_TYPE, Server
from dddmvc.web.work import Task
from tests.helpers import ROOT, dddmvc, hum

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def small(trained):
    return VoiceConverter.from_pretrained(trained, "cpu")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, hz in {"talk.wav": 110, "her.flac": 220, "her2.mp3": 240, "her3.ogg": 200}.items():
        save(folder / name, hum(1, hz))
    save(folder / "long.wav", hum(25))
    return folder


@contextmanager
def serving(converter):
    with Server("127.0.0.1", 0, 10**6) as server:
        thread = threading.Thread(target=server.run, args=[converter])
        thread.start()
        try:
            yield server
        finally:
            server.jobs.put(None)
            thread.join()


@pytest.fixture(scope="module")
def server(small):
    with serving(small) as server:
        yield server


@pytest.fixture(scope="module")
def chromium(clips):
    """Its microphone plays `long.wav`."""
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    microphone = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={clips / 'long.wav'}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=microphone)


@pytest.fixture
def page(chromium, server, clips):
    """With a source and a reference. It must raise no error, and ask no other machine for anything."""
    with chromium.new_context(permissions=["microphone"]) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: faults.append(route) or route.abort()
        )
        open_page(page, server, clips)
        yield page
    assert faults == []


@pytest.fixture
def gate(monkeypatch):
    """Holds each job after its first chunk until it is set. It lists the `jobs` and their `stages`."""
    gate, step = threading.Event(), Task.step
    gate.jobs, gate.stages = [], []

    def held(job, stage, done=None):
        step(job, stage, done)
        gate.jobs.append(job)
        gate.stages.append((stage, done))
        if done:
            gate.wait()

    monkeypatch.setattr(Task, "step", held)
    yield gate
    gate.set()


def open_page(page, server, clips):
    page.goto(server.url)
    choose(page, "source", clips / "talk.wav")
    choose(page, "reference", clips / "her.flac")


def choose(page, box, *files):
    page.set_input_files(f"#{box} input[type=file]", files)


def drop(page, box, *files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[file.name, list(file.read_bytes())] for file in files],
    )
    page.dispatch_event(f"#{box}", "drop", {"dataTransfer": transfer})


def press(page, name):
    page.get_by_role("button", name=name).click()


def downloaded(page, selector, folder):
    with page.expect_download() as download:
        page.click(selector)
    download.value.save_as(folder / download.value.suggested_filename)
    return folder / download.value.suggested_filename


def assert_result(page, folder, converter, *arguments, **settings):
    file = downloaded(page, "#result a", folder)
    wave, rate = soundfile.read(file)
    assert rate == settings.setdefault("rate", converter.output_rate)
    assert wave == pytest.approx(converter.convert(*arguments, **settings), abs=1e-3)
    return file


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def test_upload_convert_look_listen_and_download(page, server, small, clips, tmp_path):
    press(page, "Convert")
    file = assert_result(page, tmp_path, small, clips / "talk.wav", clips / "her.flac")
    assert file.name == "talk-as-her.wav"
    expect(page.locator("figcaption")).to_have_text(["Source", "Reference", "Result"])
    expect(page.locator("figure svg")).to_contain_text(["Time, sFrequency, kHz"] * 3)
    expect(page.locator("#result audio")).to_have_js_property("duration", 1)
    until(lambda: not any(Path(server.uploads).iterdir()))


def test_every_control_reaches_the_converter(page, small, clips, tmp_path):
    page.click("summary")
    numbers = {"pitch_shift": -3, "speed": 1.25, "blend_weight": 0.25, "rate": 22050, "seed": 4, "steps": 1}
    numbers |= {"temperature": 0.25, "guidance": 0}
    for name, value in numbers.items():
        page.fill(f"[name={name}]", str(value))
    page.check("[name=keep_pitch]")
    page.select_option("[name=format]", "flac")
    choose(page, "blend", clips / "her2.mp3")
    press(page, "Convert")
    voices = {"voice": clips / "her.flac", "blend": clips / "her2.mp3"}
    assert (
        assert_result(page, tmp_path, small, clips / "talk.wav", keep_pitch=True, **voices, **numbers).suffix
        == ".flac"
    )
    expect(page.locator("output")).to_have_text(["-3", "1.25", "0.25"])


def test_dropped_references_are_pooled_and_a_video_is_taken(page, small, clips, tmp_path):
    with av.open(tmp_path / "film.mp4", "w") as media:
        video, sound = (
            media.add_stream("mpeg4", 10, width=32, height=32),
            media.add_stream("aac", 16000, layout="mono"),
        )
        frame = av.AudioFrame.from_ndarray(hum(1)[None].numpy(), "fltp", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        media.mux(sound.encode(frame) + sound.encode(None))
        media.mux(video.encode(av.VideoFrame(32, 32, "yuv420p")) + video.encode(None))
    references = [clips / name for name in ("her.flac", "her2.mp3", "her3.ogg")]
    drop(page, "reference", *references[1:])
    drop(page, "source", *references)
    expect(page.locator("#source .error")).to_contain_text("one file, not 3")
    drop(page, "source", tmp_path / "film.mp4")
    expect(page.locator("li span")).to_have_text(["film.mp4", *(file.name for file in references)])
    press(page, "Convert")
    assert_result(page, tmp_path, small, tmp_path / "film.mp4", references)


def test_a_voice_is_saved_and_taken_next_time(page, small, clips, tmp_path):
    page.check("[name=adapt]")
    file = downloaded(page, "#save-voice", tmp_path)
    assert file.name == "her.voice"
    assert Voice.load(file).adaptation
    page.uncheck("[name=adapt]")
    press(page, "Remove her.flac")
    press(page, "Convert")
    expect(page.locator("#reference .error")).to_have_text("Choose or record a reference first.")
    choose(page, "reference", file)
    press(page, "Convert")
    assert_result(page, tmp_path, small, clips / "talk.wav", file)


def test_the_microphone_records_a_source(page, tmp_path):
    page.click("#source .record")
    expect(page.locator("#source .record")).to_have_text(re.compile(r"Stop \([1-9]"))
    press(page, "Convert")  # It also ends the recording.
    file = downloaded(page, "#result a", tmp_path)
    assert file.name == "source-recording-1-as-her.wav"
    assert load(file).std() > 0.1 * hum(1).std()


def test_a_result_is_marked_and_withheld_once_it_no_longer_matches(page, clips):
    press(page, "Convert")
    link, mark = page.locator("#result a"), page.locator("#stale")
    changes = [
        (lambda: page.fill("[name=speed]", "1.5"), lambda: page.fill("[name=speed]", "1")),
        (lambda: choose(page, "reference", clips / "her2.mp3"), lambda: press(page, "Remove her2.mp3")),
        (lambda: choose(page, "source", clips / "long.wav"), lambda: None),
    ]
    for change, undo in changes:
        expect(link).to_be_visible()
        expect(mark).to_be_hidden()
        change()
        expect(link).to_be_hidden()
        expect(mark).to_be_visible()
        undo()


def test_progress_shows_and_cancelling_stops_the_work(page, server, gate, clips):
    choose(page, "source", clips / "long.wav")
    press(page, "Convert")
    expect(page.locator("progress")).to_have_attribute("value", re.compile(r"0\.3"))
    press(page, "Cancel")
    expect(page.locator("#notes")).to_have_text("Cancelled.")
    until(lambda: gate.jobs[0].cancelled)
    gate.set()
    until(lambda: not any(Path(server.uploads).iterdir()))
    assert gate.stages[-1] == ("Converting", pytest.approx(1 / 3, abs=0.01))
    expect(page.locator("#result")).to_be_hidden()


def test_converting_again_meanwhile_gives_the_settings_shown(page, gate, tmp_path):
    press(page, "Convert")
    expect(page.locator("#stage")).to_have_text("Converting…")
    page.fill("[name=speed]", "2")
    press(page, "Convert")
    gate.set()
    assert len(load(downloaded(page, "#result a", tmp_path))) == 8000


def test_errors_and_warnings_name_the_file_as_text_and_stay(page, clips, tmp_path):
    page.clock.install()
    (tmp_path / "cut.wav").write_bytes((clips / "talk.wav").read_bytes()[:20_000])
    choose(page, "source", tmp_path / "cut.wav")
    press(page, "Convert")
    expect(page.locator("#result a")).to_be_visible()
    expect(page.locator("#notes")).to_contain_text("cut.wav: the file is cut short")
    save(tmp_path / "<b>quiet.wav", torch.zeros(16000))
    choose(page, "reference", tmp_path / "<b>quiet.wav")
    press(page, "Convert")
    expect(page.locator("#error")).to_have_text("<b>quiet.wav: the reference is silent")
    page.clock.fast_forward("10:00")
    expect(page.locator("#error")).to_be_visible()
    expect(page.locator("#result")).to_be_hidden()
    (tmp_path / "big.wav").write_bytes(bytes(2 * 10**6))
    choose(page, "source", tmp_path / "big.wav")
    expect(page.locator("#source .error")).to_contain_text("big.wav: over the limit of 1 MB")


def test_a_server_that_has_gone_is_said_to_be(page, small, clips):
    with serving(small) as server:
        open_page(page, server, clips)
        press(page, "Convert")
        expect(page.locator("#result a")).to_be_visible()
    press(page, "Convert")
    expect(page.locator("#error")).to_contain_text("The server does not answer")
    expect(page.locator("#result")).to_be_hidden()


def luminance(colour):
    values = torch.tensor([float(part) for part in re.findall(r"[\d.]+", colour)[:3]]) / 255
    return ((values + 0.055) / 1.055) ** 2.4 @ torch.tensor([0.2126, 0.7152, 0.0722])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_all_is_legible_and_the_result_is_in_view(page, scheme):
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme=scheme)
    page.click("summary")
    press(page, "Convert")
    expect(page.locator("#result a")).to_be_in_viewport(ratio=1)
    cut = "all => all.filter(e => e.clientWidth && e.scrollWidth > e.clientWidth).map(e => e.outerHTML)"
    assert page.locator("html, label, h2, p, button, a").evaluate_all(cut) == []
    hint = luminance(page.locator(".hint").first.evaluate("hint => getComputedStyle(hint).color"))
    for ground in ("body", "#source"):
        behind = luminance(page.locator(ground).evaluate("each => getComputedStyle(each).backgroundColor"))
        assert (max(hint, behind) + 0.05) / (min(hint, behind) + 0.05) > 4.5


def head(**sizes):
    files = {box: [{"name": "../a.wav", "size": size}] for box, size in sizes.items()}
    return json.dumps({"settings": {}, "files": files}).encode() + b"\n"


def test_it_limits_uploads_and_serves_no_other_file(server):
    def post(body, content_type=CONTENT_TYPE):
        return requests.post(f"{server.url}/convert", body, headers={"Content-Type": content_type})

    assert post(head(source=2 * 10**6)).status_code == 413
    assert post(b"[]\n").status_code == 400
    assert post(head(), "text/plain").status_code == 404
    assert "../a.wav: not readable as audio" in post(head(source=3) + b"abc").text
    for path in ("/server.py", "/%2e%2e/server.py", ROOT / "pyproject.toml"):
        assert requests.get(f"{server.url}{path}").status_code == 404


def test_a_busy_port_names_the_option(server):
    with pytest.raises(SystemExit, match="choose another with --port"):
        dddmvc("serve", "--port", server.server_address[1])


@pytest.mark.parametrize("stop", ["SIGTERM", "SIGHUP"])
def test_a_stopped_server_leaves_no_upload(trained, tmp_path, stop):
    def uploads():
        return [name for _, _, names in os.walk(tmp_path) for name in names if name.startswith("source")]

    command = [sys.executable, "-m", "dddmvc", "serve", "--port=0", f"--model={trained}", "--device=cpu"]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    ) as server:
        try:
            port = int(server.stdout.readline().removeprefix("Running on http://127.0.0.1:"))
            with socket.create_connection(("127.0.0.1", port)) as connection:
                start = f"POST /convert HTTP/1.0\r\nContent-Type: {CONTENT_TYPE}\r\n\r\n".encode()
                connection.sendall(start + head(source=3, reference=3) + b"abc")
                until(uploads)
                server.send_signal(getattr(signal, stop))
                assert server.wait(120) == 128 + getattr(signal, stop)
        finally:
            server.kill()
    assert not list(tmp_path.glob("dddmvc-*"))
