import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from dddmvc.evaluation.measures import buzz, edit_counts, equal_error_rate, f0_correlation
from dddmvc.evaluation.statistics import FEW_SPEAKERS, ONE_SEED, difference, summarise
from dddmvc.evaluation.text import language_code
from dddmvc.vocoders.harmonic import pulse_train


def row(speaker, **scores):
    return dict.fromkeys(["trial", "source_speaker", "target_speaker"], speaker) | scores


def trained(name, offsets):
    """Ten speakers' similarities from a model for each seed, which moves them all by its offset."""
    return [
        row(str(n), similarity=n / 10 + offset, seed=seed, training=f"{name}{seed}")
        for seed, offset in enumerate(offsets)
        for n in range(10)
    ]


def test_wer_is_total_edits_over_total_words():
    """One substitution and one deletion in six words, then one insertion in two: 3 in 8."""
    rows = [
        row("a", **edit_counts("the cat sat on the mat", "the bat sat on mat")),
        row("b", **edit_counts("go now", "go on now")),
    ]
    summary = summarise(rows)
    assert summary["wer"].value == pytest.approx(37.5)
    assert summary["cer"].value == pytest.approx(100 * (1 + 4 + 3) / (22 + 6))


@pytest.mark.parametrize(
    ("genuine", "converted", "expected"),
    [
        ([0.8, 0.9], [0.1, 0.2], 0),
        ([0.1, 0.2], [0.8, 0.9], 100),
        ([0.5] * 3, [0.5] * 2, 50),
        ([3, 5, 6, 7], [0, 1, 2, 4], 25),
    ],
)
def test_eer_by_hand(genuine, converted, expected):
    assert equal_error_rate(genuine, converted) == pytest.approx(expected)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=15)] * 2)
def test_eer_agrees_with_scikit_learns_roc(genuine, converted):
    accepted, found, _ = roc_curve([1] * len(genuine) + [0] * len(converted), genuine + converted)
    along = np.arange(len(found))
    crossing = brentq(lambda x: np.interp(x, along, accepted + found - 1), 0, along[-1])
    assert equal_error_rate(genuine, converted) == pytest.approx(
        100 * np.interp(crossing, along, accepted), abs=1e-6
    )


def test_f0_correlation_ignores_transposition_and_needs_alignment():
    f0 = np.concatenate([np.linspace(100, 200, 300), np.zeros(100)])
    assert f0_correlation(f0, 1.7 * f0) == pytest.approx(1)
    assert math.isnan(f0_correlation(f0, f0[:200]))


def test_buzz_hears_pulses_only_where_the_source_hisses():
    hiss = torch.randn(16003).diff(n=3)
    pulses = pulse_train(torch.full((1, 201), 125.0))[0, :16000]
    vowel = torch.sin(torch.arange(16000) / 10)
    source = torch.cat([hiss, vowel])
    assert len(buzz(source, source)) == pytest.approx(100, abs=3)
    assert buzz(source, torch.cat([hiss, pulses])).mean() < 0.3
    assert buzz(source, torch.cat([pulses, hiss])).mean() > 0.65
    assert len(buzz(source, pulses)) == len(buzz(vowel, pulses)) == 0


def test_intervals_resample_speakers_and_differences_are_paired():
    rows = [row(str(n), similarity=n / 10) for n in range(10)]
    estimate = summarise(rows)["similarity"]
    assert summarise(rows * 50)["similarity"] == pytest.approx(estimate)
    students = 2 * 2.262 * np.std(np.arange(10) / 10, ddof=1) / 10**0.5
    assert estimate.high - estimate.low == pytest.approx(students, rel=0.06)
    gain = difference([r | {"similarity": r["similarity"] + 0.01} for r in rows], rows)["similarity"]
    assert gain == pytest.approx((0.01, 0.01, 0.01, None))
    assert gain.clear


def test_two_clips_are_too_few_to_tell():
    rows = [row("a", similarity=0.1), row("b", similarity=0.2)]
    gain = difference([r | {"similarity": 2 * r["similarity"]} for r in rows], rows)["similarity"]
    assert gain == pytest.approx((0.15, None, None, FEW_SPEAKERS))
    assert not gain.clear


def test_intervals_hold_the_noise_of_training():
    plain = trained("plain", [0, 0, 0])
    lucky = difference(trained("lucky", [0.09, -0.02, -0.01]), plain)["similarity"]
    steady = difference(trained("steady", [0.021, 0.02, 0.019]), plain)["similarity"]
    assert lucky.value == pytest.approx(steady.value)
    assert lucky.high - lucky.value == pytest.approx(
        4.303 * np.std([9, -2, -1], ddof=1) / 100 / 3**0.5, rel=0.15
    )
    assert steady.clear
    assert not lucky.clear
    assert (
        summarise(trained("wild", [0.3, 0, -0.3]))["similarity"].high
        > summarise(plain)["similarity"].high + 0.3
    )


def test_one_seed_cannot_tell_two_trainings_apart_but_can_two_uses_of_one():
    across = difference(trained("new", [0.02]), trained("old", [0, 0, 0]))["similarity"]
    assert (across.caveat, across.clear) == (ONE_SEED, False)
    assert difference(trained("same", [0.02]), trained("same", [0]))["similarity"].clear


def test_like_systems_seldom_differ_beyond_noise():
    random = np.random.default_rng(0)

    def system(name):
        rows = trained(name, random.normal(0, 0.02, 3))
        return [r | {"similarity": r["similarity"] + random.normal(0, 0.05)} for r in rows]

    assert sum(difference(system("a"), system("b"))["similarity"].clear for _ in range(100)) <= 5


@pytest.mark.parametrize(
    ("language", "said", "heard", "words"),
    [
        ("en", "He said (very softly) <come in>.", "He said very softly, come in!", 6),
        ("en", "It\N{RIGHT SINGLE QUOTATION MARK}s twenty one [laughs] colours", "it is 21 colors", 4),
        ("de-AT", "Die Straße (dort) ist grün.", "die Strasse dort ist grün", 5),
        ("Hindi", "यह किताब है।", "यह किताब है", 3),
        ("zh-CN", "她也认为。", "她也 认为", 4),
    ],
)
def test_a_perfect_recognition_has_no_errors(scorers, language, said, heard, words):
    counts = scorers.normaliser(language).edits(said, heard)
    assert (counts["word_edits"], counts["words"]) == (0, words)


def test_without_spaces_each_character_is_a_word(scorers):
    counts = scorers.normaliser("zh").edits("她也认为", "他也认为")
    assert counts == {"word_edits": 1, "words": 4, "character_edits": 1, "characters": 4}


def test_languages_are_named_as_people_type_them():
    assert {language_code(name) for name in ("de", "DE", "de_AT", " German")} == {"de"}


def test_misheard_words_are_marked_in_the_text_as_typed(scorers):
    said, heard = scorers.normaliser().marked(
        "Zoë & José said: twenty one isn't naïve!", "Zoe, Joe said 21 isn't very naive."
    )
    assert said == ["Zoë & ", "José", " said: twenty one isn't naïve!"]
    assert heard[1::2] == ["Joe", "very"]
    assert scorers.normaliser().marked("Twenty one cats", "22 cats")[0][1::2] == ["Twenty", "one"]
    assert scorers.normaliser("zh").marked("她也认为", "他也认为")[0] == ["", "她", "也认为"]


@given(st.text(), st.text(), st.sampled_from(["en", "fr", "ja"]))
def test_marking_keeps_every_character(scorers, said, heard, language):
    assert list(map("".join, scorers.normaliser(language).marked(said, heard))) == [said, heard]
