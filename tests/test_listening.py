import csv
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
import torch
from torchaudio.functional import loudness

from dddmvc import InputError, save
from dddmvc.audio.decode import load
from dddmvc.evaluation.listening.analysis import analyse, finding
from dddmvc.evaluation.listening.design import QUESTIONS
from dddmvc.evaluation.listening.ratings import Rater, open_test, raters
from dddmvc.evaluation.listening.server import ListeningServer
from dddmvc.evaluation.listening.stimuli import anchor, equally_loud
from dddmvc.evaluation.results import ANCHOR, HIDDEN, Evaluation
from tests.helpers import ROOT, SOURCE, dddmvc, hum
from tests.scored import made_up

OPINION = {"alpha": 70, "beta": 50, HIDDEN: 100, ANCHOR: 10}


@pytest.fixture
def results(tmp_path):
    made_up(tmp_path, trials=2).save(tmp_path / "results")
    return tmp_path / "results"


@contextmanager
def serving(design, port=0):
    with ListeningServer(design, "127.0.0.1", port) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def post(server, action, **fields):
    with urlopen(server.url + action, json.dumps(fields).encode()) as reply:
        return json.load(reply)


def rate_all(design, name, scores):
    rater = Rater(name)
    for question in QUESTIONS:
        for trial in range(len(design.heard)):
            rater.screen(question, trial).update(scores)
    rater.save(design)


def test_sounds_are_equally_loud_and_never_clip():
    speech = load(SOURCE)
    spiky = (speech / 100).index_fill(0, torch.tensor(9000), 1)
    waves = {"loud": 3 * speech, "quiet": speech / 300, "anchor": anchor(speech)}
    for extra in ({}, {"spiky": spiky}):
        levelled = equally_loud(waves | extra | {"silent": torch.zeros(99)})
        assert not levelled.pop("silent").any()
        assert np.ptp([loudness(wave[None] / 4, 16000) for wave in levelled.values()]) < 0.1
        assert max(wave.abs().max() for wave in levelled.values()) < 1
    power = torch.fft.rfft(waves["anchor"]).abs().square()
    assert power[len(power) // 2 :].sum() < 1e-4 * power.sum()


def test_each_rater_has_an_order_of_their_own(results):
    design = open_test(results, [], None)
    orders = [design.screens(str(rater)) for rater in range(100)]
    assert orders[0] == open_test(results, [], None).screens("0")
    assert {screens[0][2].index(HIDDEN) for screens in orders} == {0, 1, 2, 3}
    assert len({screens[0][:2] for screens in orders}) == 4


def test_a_rater_rates_blind_in_a_browser_and_comes_back(results, browser):
    """The rater is a program that knows each sound by its bytes, since nothing else tells them apart."""
    design, page, traffic = open_test(results, [], 1), browser(), []
    page.set_viewport_size({"width": 390, "height": 800})
    page.on("response", lambda reply: traffic.append(f"{reply.url} {reply.headers}"))

    def rate(question, place):
        row = page.locator("#sounds .sound").nth(place)
        assert row.locator("input").is_disabled()
        with page.expect_request("**/audio/**") as request:
            row.locator("button").click()
        sound = urlopen(request.value.url).read()
        (score,) = [s for c, s in OPINION.items() if design.sound(question, 0, c).read_bytes() == sound]
        with page.expect_response("**/rate"):
            row.locator("input").click() if score == 50 else row.locator("input").fill(str(score))

    with serving(design) as server:
        first, second = (question for question, _, _ in design.screens(Rater("Zoë <b>").id))
        page.goto(server.url)
        page.fill("#name", "Zoë <b>")
        page.click("text=Start")
        for place in range(3):
            rate(first, place)
        assert page.is_disabled("#next")
        assert "Zoë <b>, screen 1 of 2" in page.inner_text("#progress")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        traffic += [page.content(), json.dumps(post(server, "join", name="Zoë <b>"))]
    page.locator("#sounds input").first.fill("3")
    page.wait_for_selector("text=Not saved")

    with serving(open_test(results, [], None), server.server_address[1]) as server:
        page.goto("about:blank")
        page.goto(server.url)
        page.fill("#name", " zoë  <B>")
        page.click("text=Start")
        page.click("#resume")
        rate(first, 3)
        page.click("#next")
        page.reload()
        for place in range(4):
            rate(second, place)
        page.click("#next")
        assert page.is_visible("#thanks")
    (rater,) = raters(design)
    assert [scores for _, _, scores in rater.finished(design)] == [OPINION, OPINION]
    told = " ".join(traffic).replace(design.key, "")
    assert not [word for word in (*OPINION, ".flac", "last-modified", design.salt) if word in told]
    assert not page.elsewhere


def test_raters_work_at_once_and_bad_requests_change_nothing(results):
    design = open_test(results, [], None)
    ratings = [
        {"name": name, "screen": screen, "place": place, "score": ord(name)}
        for screen in range(4)
        for place in range(4)
        for name in "abc"
    ]
    with serving(design) as server, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda fields: post(server, "rate", **fields), ratings))
        for fault in ({"score": 101}, {"score": "9"}, {"screen": 4}, {"name": " "}, {"name": "a" * 81}):
            with pytest.raises(HTTPError, match="400"):
                post(server, "rate", **ratings[0] | {"score": 0} | fault)
        with pytest.raises(HTTPError, match="404"):
            urlopen(server.url.replace(design.key, "guess"))
    assert {r.name: [set(s.values()) for _, _, s in r.finished(design)] for r in raters(design)} == {
        name: [{ord(name)}] * 4 for name in "abc"
    }


def test_the_statistics_by_hand():
    """Eight raters who all rank three conditions alike."""
    own = np.arange(8.0)
    found = finding(np.stack([80 + 2 * own, 50 + own, np.zeros(8)], 1), ["a", "b", "c"])
    margin = 2.3646 * 6**0.5 / 8**0.5
    assert found.means["b"] == pytest.approx(
        {"value": 53.5, "low": 53.5 - margin, "high": 53.5 + margin}, 1e-4
    )
    assert found.friedman == pytest.approx({"statistic": 16, "p": np.exp(-8)})
    assert found.pairs[0] == pytest.approx(
        {"first": "a", "second": "b", "difference": 33.5, "p": 3 * 2 / 2**8}
    )
    assert found.raters_needed == 7
    alike = finding(np.full((1, 3), 100.0), ["a", "b", "c"])
    assert (alike.friedman["p"], alike.pairs[0]["p"], alike.means["a"]["low"]) == (1, 1, None)


def test_the_analysis_screens_raters_and_reaches_the_report(results, browser, capsys):
    design = open_test(results, [], None)
    with pytest.raises(SystemExit, match="no rater has finished"):
        dddmvc("listen", results, "--analyse")
    for n in range(9):
        rate_all(design, f"Rater {n}", OPINION | {"alpha": 66 + n})
    rate_all(design, "=careless", OPINION | {"alpha": 0, HIDDEN: 89})
    rate_all(design, "unfinished", {"alpha": 0})
    dddmvc("listen", results, "--analyse")
    assert "| alpha | 70.0 [67.9, 72.1] | 70.0 [67.9, 72.1] |" in capsys.readouterr().out
    listening = json.loads((results / "metrics.json").read_text())["listening"]
    assert (listening["kept"], listening["screened_out"]) == (9, 1)
    rows = list(csv.DictReader((design.folder / "ratings.csv").read_text().splitlines()))
    assert {row["rater"] for row in rows if row["kept"] == "False"} == {"'=careless"}
    page = browser()
    page.goto((results / "report.html").as_uri())
    assert page.locator("#listening .clear").first.inner_text().split() == [
        "alpha",
        "−",
        "beta",
        "+20.0",
        "0.023",
    ]
    assert "Rater 0" not in page.content()


def test_ratings_are_never_lost_or_credited_to_other_audio(results):
    assert open_test(results, ["beta"], None).systems == ["beta"]
    with pytest.raises(InputError, match="no system called 'gamma', only: alpha, beta"):
        open_test(results, ["gamma"], None)
    rate_all(design := open_test(results, ["alpha", "beta"], None), "one", OPINION)
    with pytest.raises(InputError, match="has ratings, and it has 10 trials of alpha, beta"):
        open_test(results, ["alpha"], None)
    assert analyse(Evaluation.load(results), results).kept == 1

    save(results.parent / "beta" / "beta-1.flac", hum(0.7))
    made_up(results.parent, trials=2).save(results)
    assert analyse(Evaluation.load(results), results) is None
    with pytest.raises(InputError, match="audio has changed"):
        open_test(results, [], None)
    assert len(raters(design)) == 1


def test_the_command_serves_and_logs_to_wandb(results, tmp_path):
    command = [sys.executable, "-m", "dddmvc", "listen", results]
    how = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT), "WANDB_MODE": "offline"}}
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True, **how) as process:
        try:
            url = next(line for line in process.stdout if "http://127.0.0.1" in line).split()[-1]
            assert b"Listening test" in urlopen(url).read()
            rate_all(open_test(results, [], None), "one", OPINION)
            subprocess.run([*command, "--analyse"], check=True, **how)
        finally:
            process.terminate()
    (table,) = results.glob("wandb/offline-*/files/media/table/similarity/means*.json")
    assert {row[0]: row[1] for row in json.loads(table.read_text())["data"]} == OPINION
