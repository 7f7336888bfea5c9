import shutil

import pytest

from dddmvc.evaluation import clips
from dddmvc.evaluation.names import Names
from dddmvc.evaluation.report import write_report
from dddmvc.evaluation.results import Evaluation, Result
from tests.scored import made_up

PLAYING = "document.querySelector('audio')?.currentTime > 0"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    evaluation = made_up(folder)
    write_report(evaluation, folder / "results")
    return evaluation, folder / "results" / "report.html"


def test_each_of_two_references_of_a_speaker_has_its_own_audio_and_scores(report, browser):
    evaluation, file = report
    page = browser()
    page.goto(file.as_uri())
    second, row = page.locator("#conversions tbody").nth(1), evaluation.results["alpha"].rows[1]
    assert f"{row['similarity']:.3f}" in second.inner_text()
    assert "Zoë said <b>hi</b></script>" in second.inner_text()
    assert second.locator("mark").all_inner_texts() == ["Zoë", "Joe"]
    second.locator("button").click()
    page.wait_for_function(PLAYING)
    names = second.locator("figcaption small").all_inner_texts()
    assert names == ["alpha-1.flac", "source-0.flac", "reference-1.flac", "beta-1.flac"]
    assert not page.elsewhere


def test_the_page_explains_itself_and_fits_a_phone(report, browser):
    page = browser()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(report[1].as_uri())
    text = page.inner_text("body").replace("\N{NO-BREAK SPACE}", " ")
    for expected in (
        "WER % ↓",
        "Similarity ↑",
        "Not measured: it needs four or more recordings",
        "too little data to tell",
        "1 of the trials have no transcript",
        "A reference row: the unconverted recording",
        "pairs.csv",
    ):
        assert expected in text
    assert page.locator(".clear").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".plot").first.bounding_box()["width"] > 340
    page.evaluate("for (const box of document.querySelectorAll('.scroll')) box.scrollLeft = 999")
    assert page.locator("#conversions tbody th").first.bounding_box()["x"] >= 0


def test_the_worst_of_7800_is_one_click_away_and_travels_with_the_page(tmp_path, browser, monkeypatch):
    evaluation = made_up(tmp_path, ["alpha"], trials=12, files=12)
    for result in evaluation.results.values():
        result.rows = [result.rows[n * 12 // 7800] | {"trial": str(n), "word_edits": n} for n in range(7800)]
    monkeypatch.setattr(clips, "EMBEDDED_BYTES", 50_000)
    write_report(evaluation, tmp_path / "results")
    file = tmp_path / "results" / "report.html"
    assert file.stat().st_size < 3_000_000
    page = browser()

    def play_worst(url):
        page.goto(url)
        page.click("#conversions thead >> text=WER %")
        assert page.inner_text("#count") == "1 to 20 of 7800"
        assert f"{100 * 7799 / 12:.1f}" in page.locator("#conversions tbody").first.inner_text()
        page.click("#conversions tbody button")
        page.wait_for_function(PLAYING)
        page.fill("#search", "alpha-5")
        page.click("#next")
        assert page.inner_text("#count") == "21 to 40 of 650"
        page.click("#conversions tbody button")

    play_worst(file.as_uri())
    page.wait_for_function(PLAYING)
    play_worst(shutil.copy(file, tmp_path / "mailed.html").as_uri())
    page.wait_for_selector("text=This clip needs the folder report_clips")


def test_no_folder_of_the_authors_is_named(report):
    assert "private" not in report[1].read_text()
    models = ["/home/Jane Doe/runs/a/model", "/home/Jane Doe/runs/b/model", "~/mine", "../up/there"]
    short = Names(Evaluation({model: Result("zero-shot", [], {"model": model}) for model in models}, {}))
    assert [short(f"{model} steps=2") for model in models] == [
        f"{name} steps=2" for name in ("a/model", "b/model", "mine", "there")
    ]
    assert short("openai/whisper-base") == "openai/whisper-base"


def test_a_results_folder_can_be_moved(tmp_path):
    made_up(tmp_path / "here").save(tmp_path / "here")
    moved = Evaluation.load((tmp_path / "here").rename(tmp_path / "there"))
    assert moved.results["beta"].rows[2]["output"] == str(tmp_path / "there" / "beta" / "beta-2.flac")
