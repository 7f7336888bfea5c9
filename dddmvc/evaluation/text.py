"""Comparing what was said with what was heard, in any language."""

import re
import unicodedata
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from dddmvc.evaluation.measures import edit_counts

_UNSPACED = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}
"""Written without spaces, so that each character counts as a word."""


def language_code(name: str) -> str:
    """`de` for `de`, `de-AT`, `DE_at` or `German`."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = name.strip().lower()
    return TO_LANGUAGE_CODE.get(name, re.split("[-_]", name)[0])


class Normaliser:
    """Reduces text to its words. Those in square brackets are notes, such as [laughs], and go."""

    def __init__(self, language: str, english: Callable[[str], str]) -> None:
        self._english = english if language == "en" else None
        self.space = "" if language in _UNSPACED else " "
        self._token = re.compile(r"\S+" if self.space else r"\S")
        self._token_words = lru_cache(100_000)(self.words)

    def words(self, text: str) -> list[str]:
        # Whisper's normaliser would drop whatever stands in round or angle brackets.
        text = re.sub(r"\[[^]]*]|[]()<>[]", " ", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        if self._english:
            return self._english(text).split()
        letters = unicodedata.normalize("NFKC", text).casefold()
        return self._token.findall("".join(" " if unicodedata.category(c)[0] in "PS" else c for c in letters))

    def edits(self, said: str, heard: str) -> dict[str, int]:
        return edit_counts(" ".join(self.words(said)), " ".join(self.words(heard)), self.space)

    def marked(self, said: str, heard: str) -> tuple[list[str], list[str]]:
        """Each text as it was written, cut into pieces that are right and wrong by turns."""
        edits = Levenshtein.editops(self.words(said), self.words(heard))
        return (
            self._pieces(said, {edit.src_pos for edit in edits if edit.tag != "insert"}),
            self._pieces(heard, {edit.dest_pos for edit in edits if edit.tag != "delete"}),
        )

    def _pieces(self, text: str, wrong: set[int]) -> list[str]:
        """Words and tokens differ ("twenty one", "it's"), so each token's own words are aligned."""
        if not wrong:
            return [text]
        own = [(word, token) for token in self._token.finditer(text) for word in self._token_words(token[0])]
        alignment = SequenceMatcher(None, [word for word, _ in own], self.words(text), autojunk=False)
        spans = {
            own[at][1].span()
            for tag, start, stop, first, last in alignment.get_opcodes()
            for at in range(start, stop)
            if wrong.intersection([first + at - start] if tag == "equal" else range(first, last))
        }
        cuts = [0, *(cut for span in sorted(spans) for cut in span), len(text)]
        return [text[start:stop] for start, stop in pairwise(cuts)]
