"""Finding one text's wording in another, whatever its spacing, case and punctuation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

Phrase = tuple[str, ...]

_WORD = re.compile(r"\w+")
_LONGEST = 8  # words


def words_of(text: str) -> Phrase:
    return tuple(word.lower() for word in _WORD.findall(text))


def phrases_of(lines: Iterable[str], letters: int) -> set[Phrase]:
    """Each short line, and each run of words in a long one, that has at least so many letters."""
    runs = (
        words[at : at + _LONGEST]
        for words in map(words_of, lines)
        for at in range(max(1, len(words) - _LONGEST + 1))
    )
    return {run for run in runs if sum(map(len, run)) >= letters}


class Finder:
    def __init__(self, phrases: set[Phrase]) -> None:
        self._phrases = phrases
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in phrases:
            self._lengths[phrase[0]].add(len(phrase))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each phrase starts and ends, in the order of the starts."""
        found, words = list(_WORD.finditer(text)), words_of(text)
        for at, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                if len(run := words[at : at + length]) == length and run in self._phrases:
                    yield found[at].start(), found[at + length - 1].end()

    def replaced(self, text: str, mark: str) -> str:
        pieces, done = list[str](), 0
        for start, end in self.spans(text):
            if start >= done:
                pieces += [text[done:start], mark]
            done = max(done, end)
        return "".join([*pieces, text[done:]])
