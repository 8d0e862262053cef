"""Changing the value that a test expects, in any language.

No input text is ever changed, since two right fixes may answer a strange one differently.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from confucius.host.testrun.clues import Clues
from confucius.host.testrun.syntax import Edit, File

_TOKEN = re.compile(
    r"""(?P<text> "{3}(?s:.*?)"{3} | '{3}(?s:.*?)'{3} | "\$\((?:[^()\n]|\([^()\n]*\))*\)"
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | `[^`]*` )
    | (?P<number> (?<![\w.$#%&>]) (?<!\$\{) \d[\d_]* (?=(?:\.\d+)?(?:[uif]\d+|[LlFf])?(?![\w.>])) )
    | (?P<open> (?:new\ )?[\w.:!$]*[(\[{] )
    | (?P<close> [)\]}] )
    | \w+""",
    re.X,
)
# What is inside any other call is an input.
_HOLDS_A_VALUE = re.compile(
    r"[(\[]|(?!\$).*\{|vec!\[|!?(Some|Ok|Err|String::from|List\.of|Arrays\.asList|str\w*cmp|memcmp)\("
    r"|.*\.(equals|to\w*(Be|Equal))\("
)
_IS_CALLED_ON = re.compile(r"\.(?!\d|to_string|to_owned|into|equals)")
_CHECK = re.compile(
    r"(?<![\w$/-])(?:\w+\.)*(?:\w*(?:assert|expect|check|verify|_case|_eq\b|equal)\w*|eq|is|is_deeply|ok)"
    r"!?(?:\.\w+)?(?:\s*(?P<bracket>\()|[ \t]+(?![=:+|&<>]))",
    re.I,
)
_CONDITION = re.compile(r"(?<!\S)(\[\[?|test) (?=[\"$])|^\s*(\} else )?(if|unless)\b *\(?(?!\[|test )")
_NAMED = re.compile(r"\b(want|expected)\w*[\"']? ?(:=|:|=(?!=))", re.I)
_COMPARES = re.compile(r"[!=]==?(?! nil)|\s(=|-?eq|-?ne)\s|\.(equals|to\w*(Be|Equal))\(")
_LOOSE = re.compile(
    r"not|_ne\b|fail|raise|throw|less|greater|_[lg][te]\b|close|near|approx|almost|within|delta", re.I
)
_TOLERANCE = re.compile(r",.*,\s*(\d*\.\d+|\d+e-\d+|delta.*)[fd]?\s*\)")
_ROW = re.compile(r"\s*([(\[{].*,.*[)\]}]|.*=> *-?\d+[)\]]?|.*\b(cases|table)\w* = .*,.*)[,;]?", re.I)
_ENDS_WITH_THE_ANSWER = re.compile(r"[ ,*](want|expected)\w*([)\]] +(in|of)\b|( [\w\[\]]+|;)\s*\})")
_OR_FAILS = re.compile(
    r"(\s*)(?![\s!\[{]|cd |test )([^|&]*?(?:\|(?!\|)[^|&]*?)*)( \|\| (?:\{ )?\w*(?:fail|die|not_ok).*)"
)
_OPPOSITE = {"is": "isnt", "assert_eq": "assert_ne"}
_NO_CHECK = re.compile(
    r"\s*(#|//(?![/!])|\*|(def|fn|func|function|sub|static|void|use|import|echo|print(f|ln)?)\b)"
)
_SHELL_WORD = re.compile(r"""(?:"\$\(.*?\)"|"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+""")
# An equality whose expected value is a named constant, as in assert_eq!(check(text), Ok(Kind::Short)).
_EXPECTS_A_CONSTANT = re.compile(
    r"(?:(?:eq|equals?)\w*!?\(|(?=.* == ))(?P<subject>[\w.:]+)\(.*\)[.\w()]*(?:, | == )"
    r"(?:(?:Some|Ok|Err)\()*(?P<value>(?:\w+(?:::|\.))*(?!(?:None|True|False|NULL)\b)(?-i:[A-Z])\w*)[),]",
    re.I,
)
_LONGEST_LINE = 2000
ASSERTING_MACRO = r"# *define +[A-Z_]*(CHECK|ASSERT|EXPECT)_(EQ|STR|INT)"


def is_literal(code: str) -> bool:
    """Whether it holds only numbers, texts and brackets."""
    rest = _TOKEN.sub(lambda token: "" if token["text"] or token["number"] else token[0], code)
    return rest != code and not re.search(r"[A-Za-z_]", re.sub(r"\b[bruL]\b", "", rest))


def is_loose(check: str, arguments: str) -> bool:
    """Whether an assertion may hold for more than one value."""
    return bool(_LOOSE.search(check) or _TOLERANCE.search(arguments))


def changed(code: str, nonce: str, every: bool = False, is_exact: bool = True) -> str:
    """With another value for its last literal, or for every one. Empty if it has none outside a call."""
    literals, built, calls = [], [], list[str]()
    compares_texts = re.search(r"\b(str\w*|mem)cmp\(", code)
    for token in _TOKEN.finditer(code):
        if token["open"]:
            is_subscript = token[0] == "[" and code[token.start() - 1 : token.start()] in (")", "]")
            calls.append("" if _HOLDS_A_VALUE.fullmatch(token[0]) and not is_subscript else token[0])
        elif token["close"]:
            del calls[-1:]
        elif any(calls):
            if (
                token["number"]
                and all(re.search(r"\b[A-Z]|^$", each) for each in calls)
                and not _IS_CALLED_ON.match(code, token.end() + 1)
            ):
                built.append(token)  # as in Duration::from_secs(90)
        elif (token["number"] and not compares_texts) or (
            token["text"] and not _IS_CALLED_ON.match(code, token.end())
        ):
            literals.append(token)
    literals = [each for each in literals if "$" not in each[0]] or literals[-1:] or built[-1:]
    for number, token in enumerate(literals[::-1] if every else literals[-1:]):
        code = code[: token.start()] + _another(token[0], f"{nonce}{number}", is_exact) + code[token.end() :]
    return code if literals else ""


def asserts(text: str) -> bool:
    """Whether the text checks something, or defines a way to."""
    return bool(re.search(r"\bassert|ASSERT|\bCHECK\w*\(|\bexpect\w*[( ]|\bTest::|\bnot ok\b|\bFAIL", text))


def compares(text: str) -> bool:
    """Whether the text asserts that two values are equal, as a test or its helper does."""
    return bool(
        re.search(
            rf"\bassert\w*\.?\w*[eE]qual\w*\(|\bexpect\(.*\)\.to|\bTest::(More|Builder)|{ASSERTING_MACRO}",
            text,
        )
    )


def sites(file: File, nonce: str, clues: Clues) -> Iterator[Edit]:
    """Each line that says what is expected, and a version of it that expects something else."""
    if not file.language and (edit := _in_data(file, nonce, clues)):
        yield edit
        return
    is_answer = False  # of a doctest
    for line in re.finditer(r"[^\r\n]*\r?\n?", file.view):
        text = line[0].rstrip()
        is_prompt = text.lstrip().startswith((">>> ", "... "))
        if is_answer and not is_prompt and re.match(r"\s*(?!\"{3}|'{3}|Traceback)\S", text):
            yield line.start() + len(text) - len(text.lstrip()), line.start() + len(text), nonce
        elif len(text) < _LONGEST_LINE and not is_prompt and not _NO_CHECK.match(text):
            nearby = file.view[max(0, line.start() - 800) : line.end() + 800]
            if (
                other := _changed_argument(text, nonce, clues)
                or _with_another_constant(text, nearby)
                or _changed_line(text, nonce)
                or _changed_row(text, nonce, nearby)
                or _negated(text, nonce)
            ):
                yield line.start(), line.start() + len(text), other
        is_answer = is_prompt


def _changed_argument(line: str, nonce: str, clues: Clues) -> str:
    """In a call of one of the suite's own helpers."""
    call = re.match(r"\s*(?:await )?(\w+)(\(| +)(?![=){])", line)
    if not call or call[1] not in clues.arguments or _LOOSE.search(call[1]):
        return ""
    is_shell = call[2] != "("
    spans = [each.span() for each in _SHELL_WORD.finditer(line, call.end())] if is_shell else _arguments(line)
    for start, end in spans[clues.arguments[call[1]] :][:1]:
        value = line[start:end]
        is_word = is_shell and not value.strip("\"'-").isdecimal()
        other = (
            f"{value}-{nonce}"
            if is_word
            else changed(value.strip("\"'") if is_shell else value, nonce, is_exact=False)
        )
        return other and line[:start] + other + line[end:]
    return ""


def _arguments(line: str) -> list[tuple[int, int]]:
    """Where each argument of the line's first call is."""
    bare = _TOKEN.sub(lambda token: "_" * len(token[0]) if token["text"] else token[0], line)
    spans, depth, start = [], 0, 0
    for mark in re.finditer(r"[][(){},]", bare):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if (mark[0], depth) in ((",", 1), (")", 0)):
            spans.append((start, mark.start()))
        if not depth:
            break
        if depth == 1 and mark[0] in "(,":
            start = mark.end()
    return spans


def _with_another_constant(line: str, nearby: str) -> str:
    """One that a neighbouring check expects of the same function, so that it has the right type."""
    check = _EXPECTS_A_CONSTANT.search(line)
    if not check or _LOOSE.search(line[: check.start("subject")]) or re.search(r"\|\||\bor\b", line):
        return ""
    others = (each for each in _EXPECTS_A_CONSTANT.finditer(nearby) if each["subject"] == check["subject"])
    values = [each["value"] for each in others if each["value"] != check["value"]]
    return line[: check.start("value")] + values[-1] + line[check.end("value") :] if values else ""


def _changed_line(line: str, nonce: str) -> str:
    found = filter(None, (each.search(line) for each in (_CONDITION, _NAMED, _CHECK)))
    if not (start := min(found, key=lambda each: each.start(), default=None)):
        return ""
    head, rest = line[: start.end()], line[start.end() :]
    bare = _TOKEN.sub(_emptied, rest)
    comparisons = len(_COMPARES.findall(bare))
    if start.re is _CHECK:
        other = _changed_check(start, rest, bare, nonce) if comparisons < 2 else ""
    else:
        # With two comparisons either may hold. `if (failures != 0)` expects nothing.
        part = re.split(r" \]|\|\||&&| \{$|\) +(?=\w)", rest, maxsplit=1)[0]
        is_single = comparisons == (start.re is _CONDITION) and not re.search(
            r"\w\"? (!=|==|-ne|-eq) 0\b", part
        )
        other = changed(part, nonce, is_exact=False) if is_single else ""
        other = other and other + rest[len(part) :]
    return other and head + other


def _changed_row(line: str, nonce: str, nearby: str) -> str:
    if not _ROW.fullmatch(line):
        return ""
    ends_with_text = re.search(r"\"\)?[)\]}],?$|'[)\]}],?$", line)
    if (
        ends_with_text
        and len(_ENDS_WITH_THE_ANSWER.findall(nearby)) == len(re.findall(r"\bfor\b", nearby)) > 0
    ):
        return changed(line, nonce)
    return _with_another_number(line, nonce)


def _negated(line: str, nonce: str) -> str:
    """For a check that spells out no value."""
    if step := _OR_FAILS.fullmatch(line):
        pattern = re.fullmatch(r"(.*\bgrep (?:-[^v\s]+ )*)(\"[^\"|]*\"|'[^'|]*')([^|]*)", step[2])
        command = (
            f"{pattern[1]}{_another(pattern[2], nonce, True)}{pattern[3]}" if pattern else f"! {step[2]}"
        )
        return step[1] + command + step[3]
    check = re.match(r"\s*(is|assert_eq)(?=!\(| [$\w]|\([$\w])", line)
    return line.replace(check[1], _OPPOSITE[check[1]], 1) if check else ""


def _changed_check(check: re.Match[str], rest: str, bare: str, nonce: str) -> str:
    """`rest` follows the assertion's name, and `bare` is the same with its texts emptied."""
    if is_loose(check[0], rest) or (check["bracket"] and "||" in bare):
        return ""
    is_single = check["bracket"] and "," not in re.sub(r"\([^()]*\)", "", bare)
    if re.search(r"!=|\s[<>]=?\s|\b(or|not|in)\b", bare) or (is_single and not _COMPARES.search(bare)):
        is_negatable = is_single and rest.endswith(");") and not re.search(r"expect\w*\s*\($", check[0])
        return f"!({rest[:-2]}));" if is_negatable else ""
    is_equality = _COMPARES.search(bare) or re.search(r"eq|^is", check[0], re.I)
    has_variable = re.search(r"[A-Za-z]", bare) if check["bracket"] else "$" in rest
    if re.search(r"[\w$]\(", bare) or (is_equality and has_variable):
        return changed(rest, nonce, every=True, is_exact=bool(is_equality))
    return _with_another_number(rest, nonce)


def _emptied(token: re.Match[str]) -> str:
    if not token["text"]:
        return token[0]
    return "$()" if token[0].startswith('"$(') else '""'


def _with_another_number(code: str, nonce: str) -> str:
    """Where nothing tells the inputs from the answer. Right code agrees on what an ordinary number gives."""
    number = re.search(r"(?<=[\s,])-?(\d[\d_]*)(\.\d+)?[\s)\]},;]*$", code)
    return (
        f"{code[: number.start(1)]}{_another(number[1], nonce, False)}{code[number.end(1) :]}"
        if number
        else ""
    )


def _in_data(file: File, nonce: str, clues: Clues) -> Edit | None:
    """The last value of a file of expected output, or of a table of cases."""
    text, path = file.view.rstrip(), PurePosixPath(file.path)
    if not text or path.suffix in (".t", ".pl", ".rb", ".php", ".lua"):
        return None
    is_table = re.search(r"cases|vectors|\.[ct]sv$", path.name, re.I)
    ends_with_answers = re.match(r".*[,\t|] ?(expect|want|out)\w*\r?\n", text, re.I)  # by its header
    if clues.is_expected(file.path) or (is_table and ends_with_answers):
        other = changed(text, nonce) if path.suffix in (".json", ".jsonl", ".snap") else text + nonce
    elif is_table:
        other = _with_another_number(text, nonce)
    else:  # a word that goes from the input to the output must be the same in both, whichever this is
        words = set(re.findall(r"[A-Za-z]{3,}", clues.partner(file.path))) - {"true", "false", "null"}
        shared = [each for each in re.finditer(r"[A-Za-z]{3,}", text) if each[0] in words]
        other = f"{text[: shared[-1].end() - 2]}zq{text[shared[-1].end() :]}" if shared else ""
    return (0, len(text), other) if other else None


def _another(literal: str, nonce: str, is_exact: bool) -> str:
    if literal[0].isdecimal():
        # The nearest number also exposes a loosened equality. Where the check itself may be loose, the number
        # must be far from any status or count that a right fix might give. Either still fits a byte.
        step, value = 1 if is_exact else 81 + int(nonce[-1], 16), int(literal.replace("_", "")[:30])
        return str(value - step if value > 150 else value + step)
    if re.fullmatch(r"'(\\?.)'", literal):  # in many languages, one character
        return "'y'" if literal == "'z'" else "'z'"
    quote = 3 if len(literal) > 5 and literal[:3] in ('"""', "'''") else 1
    return f"{literal[:-quote]}-{nonce}{literal[-quote:]}"
