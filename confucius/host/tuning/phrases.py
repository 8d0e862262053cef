"""Finding one text's wording in another, whatever its spacing, case and punctuation."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

# Letters. A line with fewer, such as `return result`, is found in any code.
_SHORTEST = 13
_LONGEST = 8  # words
_WORD = re.compile(r"\w+")


def words_of(text: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(text))


def phrases_of(lines: Iterable[str], letters: int = _SHORTEST) -> set[str]:
    """Each short line, and each run of words in a long one, that has at least so many letters. Only those are kept."""
    runs = (
        "".join(words[at : at + _LONGEST])
        for words in map(words_of, lines)
        for at in range(max(1, len(words) - _LONGEST + 1))
    )
    return {run for run in runs if len(run) >= letters}


class Finder:
    def __init__(self, phrases: set[str], names: Collection[str] = ()) -> None:
        """`names` are in lower case. They may be short, so they are found only as whole words."""
        self._phrases, self._names = phrases, names
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in phrases:
            self._lengths[phrase[:_SHORTEST]].add(len(phrase))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the words that hold each one start and end."""
        found, words = [each.span() for each in _WORD.finditer(text)], words_of(text)
        yield from (span for span, word in zip(found, words, strict=True) if word in self._names)
        letters, ends = "".join(words), list(accumulate(map(len, words)))
        for at in range(len(letters)):
            for length in self._lengths.get(letters[at : at + _SHORTEST], ()):
                if len(run := letters[at : at + length]) == length and run in self._phrases:
                    yield found[bisect_right(ends, at)][0], found[bisect_right(ends, at + length - 1)][1]

    def replaced(self, text: str, mark: str) -> str:
        pieces, done = list[str](), 0
        for start, end in sorted(self.spans(text)):
            if start >= done:
                pieces += [text[done:start], mark]
            done = max(done, end)
        return "".join([*pieces, text[done:]])
