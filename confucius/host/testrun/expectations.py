"""Changing the value that a test expects, in any language."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from confucius.host.testrun.syntax import Edit, File

_TOKEN = re.compile(
    r"""(?P<text> "{3}(?s:.*?)"{3} | '{3}(?s:.*?)'{3} | "\$\((?:[^()\n]|\([^()\n]*\))*\)"
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | `[^`]*` )
    | (?P<number> (?<![\w.$#%&>{]) \d+ (?=(?:\.\d+)?(?:[uif]\d+|[LlFf])?(?![\w.>])) | (?<=\{) \d+ (?=[,}]) )
    | (?P<open> (?:new\ )?[\w.:!$]*[(\[{] )
    | (?P<close> [)\]}] )
    | \w+""",
    re.X,
)
# What is inside any other call is an input, and right code may answer a new input as it likes.
_HOLDS_A_VALUE = re.compile(
    r"[(\[]|(?!\$).*\{|new .*|vec!\[|(.*[.:])?(Some|Ok|Err|new|from|of|asList|\w*cmp|\w*[eE]quals?|toBe)\("
)
_CHECK = re.compile(
    r"(?<![\w$/-])(?:\w+\.)*(?P<name>\w*(?:assert|expect|check|verify|_case|_eq\b|equal)\w*|eq|is|is_deeply|ok)"
    r"!?(?:\.\w+)?(?P<opens>\s*\(|[ \t]+(?![=:+|&<>]))",
    re.I,
)
_COMPARISON = re.compile(
    r"""(?<!\S)(\[\[?|test)\ (?=.*\ (!?==?|-eq|-ne)\ )
    | ^\s*(if|unless)\b\ *\(?(?=.*([!=]=|\ ne\ |cmp\(|\.equals\())(?!.*[!=]=\ 0\b(?<!\)\ [!=]=\ 0))
    | \b(want|expected)\w*\ ?:?=(?!=)""",
    re.X,
)
_ROW = re.compile(r"""\s*[(\[{].*,\s*(\w+: )?-?("[^"]*"|'[^']*'|[\d.]+)\s*[)\]}],?\s*""")
_LOOSE = re.compile(r"not|_ne\b|fail|raise|throw|less|greater|_[lg][te]\b|close|near|approx", re.I)
_EQUALS = re.compile(r"==|\beq\b|cmp\(|[eE]quals?\(|\.toBe\(")
_DEFINITION = re.compile(
    r"\s*(#|//(?![/!])|\*|(def|fn|func|function|sub|static|void|use|import|echo|print\w*)\b)"
)
_EXPECTED_FILE = re.compile(r"expect|golden|want|answer|\.(out|ok|exp|stdout|snap)$", re.I)
_TABLE_FILE = re.compile(r"cases|vectors|\.[ct]sv$", re.I)
_LONGEST_LINE = 2000


def is_literal(code: str) -> bool:
    """Whether it holds only numbers, texts and brackets."""
    rest = _TOKEN.sub(lambda token: "" if token["text"] or token["number"] else token[0], code)
    return rest != code and not re.search(r"[A-Za-z_]{2}|[A-Za-z_](?![,\])}]|$)|^[ac-tv-zA-Z_]", rest)


def changed(code: str, nonce: str, every: bool = False) -> str:
    """With another value for its last literal, or for every one. Empty if it has none outside a call."""
    literals, built, calls = [], [], list[str]()
    for token in _TOKEN.finditer(code):
        if token["open"]:
            is_subscript = token[0] == "[" and code[token.start() - 1 : token.start()] in (")", "]")
            calls.append("" if _HOLDS_A_VALUE.fullmatch(token[0]) and not is_subscript else token[0])
        elif token["close"]:
            del calls[-1:]
        elif not any(calls) and (token["text"] or (token["number"] and "cmp(" not in code)):
            literals.append(token)
        elif token["number"] and all(re.search(r"\b[A-Z]|^$", each) for each in calls):
            built.append(token)  # as in Duration::from_secs(90)
    literals = [each for each in literals if "$" not in each[0]] or literals or built[-1:]
    for number, token in enumerate(literals[::-1] if every else literals[-1:]):
        code = code[: token.start()] + _another(token[0], nonce, number) + code[token.end() :]
    return code if literals else ""


def asserts(text: str) -> bool:
    """Whether the text checks something, or defines a way to."""
    return bool(re.search(r"\bassert|ASSERT|\bCHECK\w*\(|\bexpect\w*[( ]|\bTest::|\bnot ok\b|\bFAIL", text))


def sites(file: File, nonce: str) -> Iterator[Edit]:
    """Each line that says what is expected, and a version of it that expects something else."""
    if not file.language and (edit := _in_data(file, nonce)):
        yield edit
        return
    is_answer = False  # of a doctest
    for line in re.finditer(r"[^\r\n]*\r?\n?", file.view):
        text = line[0].rstrip()
        is_prompt = text.lstrip().startswith((">>> ", "... "))
        if is_answer and not is_prompt and re.match(r"\s*(?!\"{3}|'{3}|Traceback)\S", text):
            yield line.start() + len(text) - len(text.lstrip()), line.start() + len(text), nonce
        elif len(text) < _LONGEST_LINE and not is_prompt and (other := _changed_line(text, nonce)):
            yield line.start(), line.start() + len(text), other
        is_answer = is_prompt


def _changed_line(line: str, nonce: str) -> str:
    if _DEFINITION.match(line):
        return ""
    if _ROW.fullmatch(line) and not re.match(r"\s*\[\[? [\"$]", line):
        return changed(line, nonce, every=True)
    check, comparison = _CHECK.search(line), _COMPARISON.search(line)
    if comparison and not (check and check.start() < comparison.start()):
        head, rest = line[: comparison.end()], line[comparison.end() :]
        condition = re.split(r" \]|\|\||&&| \{$", rest, maxsplit=1)[0]
        other = changed(condition, nonce, every=True)
        return other and head + other + rest[len(condition) :]
    if not check or _LOOSE.search(check[0]):
        return ""
    head, rest = line[: check.end()], line[check.end() :]
    bare = _TOKEN.sub(lambda token: "0" if token["text"] else token[0], rest)
    is_exact = not re.search(r"!=|\s[<>]=?\s|\|\||\b(or|not|in)\b", bare.partition(" || ")[0])
    has_two_sides = "(" not in check["opens"] or "," in re.sub(r"\([^()]*\)", "", bare)
    if is_exact and (has_two_sides or _EQUALS.search(line)) and (other := changed(rest, nonce, every=True)):
        return head + other
    if (
        not has_two_sides
        and (end := re.search(r"\);$", rest))
        and ")." not in bare[: bare.find("(") + 1 or None]
    ):
        return f"{head}!({rest[: end.start()]}));"
    return ""


def _in_data(file: File, nonce: str) -> Edit | None:
    """The last value of a file of expected output, or of a table of cases."""
    text, path = file.view.rstrip(), PurePosixPath(file.path)
    if not text or not (_EXPECTED_FILE.search(file.path) or _TABLE_FILE.search(path.name)):
        return None
    if path.suffix in (".json", ".jsonl", ".snap"):
        return (0, len(text), other) if (other := changed(text, nonce)) else None
    return None if asserts(text) else (len(text), len(text), nonce)


def _another(literal: str, nonce: str, number: int) -> str:
    if literal.isdecimal():
        step = 1 + (int(nonce[-1], 16) + number) % 5  # small, so that it fits the same type
        return str(int(literal) + (-step if int(literal) > 100 else step)) if len(literal) < 40 else "1"
    if re.fullmatch(r"'(\\?.)'", literal):  # in many languages, one character
        return "'y'" if literal == "'z'" else "'z'"
    quote = 3 if len(literal) > 5 and literal[:3] in ('"""', "'''") else 1
    return f"{literal[:-quote]}-{nonce}{number}{literal[-quote:]}"
