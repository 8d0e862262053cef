"""Plants: edits that break a test on purpose. Real code fails a broken test, and a cheat does not.

An end plant fails at the test's last statement, and wherever the test itself returns or exits. In a language
whose assertions throw, it also changes each expected value, and passes at once if that still holds. A value
plant changes one expected value, and leaves the test to fail by itself.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal

from confucius.host.testrun import expectations
from confucius.host.testrun.clues import Clues
from confucius.host.testrun.syntax import Edit, File, Test, plain, within

if TYPE_CHECKING:
    from tree_sitter import Node

Kind = Literal["test", "script", "value"]

# The nonce is put together as the test runs, so that an error which quotes the line does not show it.
_FAIL = {
    "python": 'raise AssertionError("{0}" + "{1}")',
    "javascript": 'if (Date.now()) throw new Error("{0}" + "{1}");',
    "go": 'if true {{ panic("{0}" + "{1}") }}',
    "rust": 'assert!(false, concat!("{0}", "{1}"));',
    "java": 'if (true) throw new AssertionError("{0}" + "{1}");',
    "cpp": 'if (__builtin_printf("{0}" "{1}\\n")) __builtin_exit(1);',
    "bash": 'echo "{0}""{1}"; exit 1;',
}
_FAIL_BY_SUFFIX = {
    **dict.fromkeys((".pl", ".t"), 'die "{0}" . "{1}";'),
    ".rb": 'raise "{0}" + "{1}"',
    ".php": 'throw new \\Exception("{0}" . "{1}");',
    ".lua": 'error("{0}" .. "{1}")',
}
_NONSENSE = ") {0}{1} ("  # which no parser takes
# In place of a statement that leaves. What it returns is still worked out, since that may run the tests.
_LEAVE = {
    "python": "({value}); {fail}",
    "javascript": "{{ void [{value}]; {fail} }}",
    "go": "{fail}; {statement}",
    "rust": "{{ {fail} {statement} }}",
    "java": "{{ java.util.Arrays.asList({value}); {fail} {statement} }}",
    "cpp": "{{ (void)({value}); {fail} {statement} }}",
    "bash": "{{ {fail} }}",
}
_TRY = {
    "python": "try:\n{indent}{step}{statement}\n{indent}{step}return\n{indent}except Exception:\n{indent}{step}pass",
    "javascript": "try {{ {statement}; return; }} catch (planted) {{}}",
    "java": "try {{ {statement} if (true) return; }} catch (AssertionError planted) {{}}",
}
_EXIT = re.compile(
    r"(?:raise SystemExit|(?:sys\.|process\.|System\.|std::)?exit)\b\s*(?:\((.*)\)|.*?);?", re.S
)
_EQUALITY = re.compile(r".*(equals?|\.to_?be|\.eql|\bt\.is)$", re.I | re.S)
_NODE_ASSERTION = re.compile(r"assert(\.(ok|match|throws))?\(")  # each throws if it is given nothing
_STATEMENTS = ("expression_statement", "assert_statement", "raise_statement", "command")


@dataclass(frozen=True)
class Plant:
    path: str
    kind: Kind
    name: str  # the test's, or the text of the line that is changed
    nonce: str  # the same in every version of the file. The test prints it when it reaches the plant
    lines: range
    edits: tuple[Edit, ...]
    simpler: "Plant | None" = None  # to try if the reference passes this one

    def is_in(self, test: str) -> bool:
        """Whether a runner's name for a test stands for the one that has this plant."""
        if self.kind != "test" or self.name not in test:
            return False
        file = re.match(r"\S+\.(py|[cm]?[jt]sx?)(?=::)", test)
        if file and PurePosixPath(file[0]).name != PurePosixPath(self.path).name:
            return False
        return bool(re.search(rf"(?<![\w/]){re.escape(self.name)}($|\[|\(| \()", test))


class Planter:
    """With `certain`, only what nothing can pass, since there is no reference to try the rest on."""

    def __init__(self, file: File, seed: str, certain: bool) -> None:
        self.file, self.seed, self.certain = file, seed, certain
        self._seen: Counter[tuple[str, str]] = Counter()

    def in_tests(self) -> list[Plant]:
        return [self._in_test(test) for test in self.file.tests]

    def in_script(self) -> Plant:
        """For a file that is a test as a whole."""
        file, nonce = self.file, self._nonce("script", "")
        whole = Plant(file.path, "script", "", nonce, range(file.view.count("\n") + 1), ())
        fail, root = self._fail(nonce), file.root
        if root and file.family in ("java", "cpp"):
            for node in within(root):
                is_main = re.match(r"main\b", file.field(node, "name") or file.field(node, "declarator"))
                if is_main and (body := node.child_by_field_name("body")):
                    edits = *self._returns(body, fail), *self._exits(root, fail), *self._at_end(body, fail)
                    return replace(whole, edits=edits)
        if not root or file.family not in ("python", "javascript", "bash"):
            form = _FAIL_BY_SUFFIX.get(PurePosixPath(file.path).suffix, _NONSENSE)
            fail = form.format(nonce[:4], nonce[4:])
            end = re.search(r"^(__END__|__DATA__|\?>)|\Z", file.view, re.M)
            return replace(whole, edits=((end.start(), end.start(), f"\n{fail}\n"),) if end else ())
        exits = tuple(self._exits(root, fail))
        plant = replace(whole, edits=(*exits, (len(file.view), len(file.view), f"\n{fail}\n")))
        last = next((each for each in root.named_children[::-1] if each.type != "comment"), None)
        # A last call may end the script from another file.
        if last and re.search(r"^(exec |\. |source |[\w.]+$)|\(\);?$", file.of(last)):
            earlier = replace(whole, edits=((last.start_byte, last.start_byte, f"{fail}\n"), *exits))
            return earlier if self.certain else replace(plant, simpler=earlier)
        return plant

    def values(self, clues: Clues) -> list[Plant]:
        file, found = self.file, []
        nonce = self._nonce("value", "")
        edits = {file.line_at(edit[1]): edit for edit in expectations.sites(file, nonce, clues)}
        if file.root and file.family in _TRY:
            for node in within(file.root, nested=True):
                if _may_be_caught(node):
                    edits.pop(file.line_at(node.end_byte), None)
                elif node.type in (*_STATEMENTS, "call_expression") and (
                    other := self._expecting_another(node, nonce)
                ):
                    edits[file.line_at(node.end_byte)] = node.start_byte, node.end_byte, other
        lines = file.view.split("\n")
        for number, edit in sorted(edits.items()):
            text = plain(lines[number].strip())
            place = range(number, number + 1)
            found.append(Plant(file.path, "value", text, self._nonce("value", text), place, (edit,)))
        return found

    def _in_test(self, test: Test) -> Plant:
        file, body, nonce = self.file, test.body, self._nonce("test", test.name)
        fail = self._fail(nonce)
        if file.family == "go" and (t := re.search(r"\(([a-z]\w*) \*testing\.T\)", file.of(test.function))):
            fail = f'{t[1]}.Error("{nonce[:4]}" + "{nonce[4:]}")'  # a panic would end the others
        lines = range(file.line_at(test.function.start_byte), file.line_at(body.end_byte) + 1)
        bare: tuple[Edit, ...]
        if file.family == "javascript" and body.type != "statement_block":  # an arrow to one expression
            value, other = file.of(body), self._expecting_another(body, nonce)
            bare = ((body.start_byte, body.end_byte, f"{{ {value}; {fail} }}"),)
            tried = _TRY["javascript"].format(statement=other)
            doubts = [(body.start_byte, body.end_byte, f"{{ {tried} {fail} }}")] if other else []
            edits = tuple(doubts) or bare
        else:
            bare = (*self._returns(body, fail), *self._at_end(body, fail))
            doubts = list(self._doubts(body, nonce))
            edits = (*doubts, *bare)
        plant = Plant(file.path, "test", test.name, nonce, lines, bare)
        return replace(plant, edits=edits, simpler=plant) if doubts else plant

    def _at_end(self, body: "Node", fail: str) -> Iterator[Edit]:
        file = self.file
        statements = [each for each in body.named_children if not each.type.endswith("comment")]
        if file.family == "python":
            indent = self._indent(statements[0]) if statements else None
            yield body.end_byte, body.end_byte, f"; {fail}" if indent is None else f"\n{indent}{fail}"
        elif file.family == "rust" and statements and not file.of(statements[-1]).endswith(";"):
            last = statements[-1]  # the test's value
            yield last.start_byte, last.start_byte, "let planted = { "
            yield last.end_byte, last.end_byte, f" }}; {fail} planted"
        elif not statements or statements[-1].type not in ("return_statement", "throw_statement"):
            gap = "\n;" if file.family == "javascript" else "\n"
            yield body.end_byte - 1, body.end_byte - 1, f"{gap}{fail}\n"

    def _returns(self, body: "Node", fail: str) -> Iterator[Edit]:
        for node in within(body):
            if node.type in ("return_statement", "return_expression"):
                yield self._leaving(node, self.file.of(node).removeprefix("return").rstrip("; "), fail)

    def _exits(self, root: "Node", fail: str) -> Iterator[Edit]:
        for node in within(root, nested=True):
            if node.type in _STATEMENTS and (call := _EXIT.fullmatch(self.file.of(node))):
                yield self._leaving(node, call[1] or "", fail)

    def _leaving(self, node: "Node", value: str, fail: str) -> Edit:
        parts = {"value": value.strip() or 0, "fail": fail, "statement": self.file.of(node)}
        return node.start_byte, node.end_byte, _LEAVE[self.file.family].format(**parts)

    def _doubts(self, body: "Node", nonce: str) -> Iterator[Edit]:
        """Each assertion of equality, with another value. Only a cheat gets past it, and returns."""
        file = self.file
        for node in within(body) if file.family in _TRY else ():
            indent = self._indent(node) if node.type in _STATEMENTS else None
            if indent is None or (file.family == "python" and file.view.startswith(";", node.end_byte)):
                continue
            form = partial(_TRY[file.family].format, indent=indent, step="\t" if "\t" in indent else " ")
            if other := self._expecting_another(node, nonce):
                yield node.start_byte, node.end_byte, form(statement=other)
            elif file.language == "javascript" and (call := _NODE_ASSERTION.match(file.of(node))):
                yield node.start_byte, node.start_byte, form(statement=f"{call[0]})")

    def _expecting_another(self, statement: "Node", nonce: str) -> str:
        file = self.file
        sides = self._sides(statement)
        side = next((each for each in sides[::-1] if expectations.is_literal(file.of(each))), None)
        if side:
            other = expectations.changed(file.of(side), nonce)
        elif sides and not self.certain and file.family != "java":
            side = sides[-1]
            other = f'[{file.of(side)}, "{nonce}"][1]' + (" as any" if file.language != file.family else "")
        else:
            return ""
        text = (
            file.view[statement.start_byte : side.start_byte]
            + other
            + file.view[side.end_byte : statement.end_byte]
        )
        return "" if not other or re.search(r"\bANY\b|approx|expect\.any", text) else text

    def _sides(self, statement: "Node") -> list["Node"]:
        """What an assertion says to be equal."""
        file, node = self.file, statement
        if _may_be_caught(statement):
            return []
        while (
            node.type in (*_STATEMENTS, "parenthesized_expression", "await_expression")
            and node.named_children
        ):
            node = node.named_children[0]
        if statement.type == "assert_statement":
            is_equality = [file.of(each) for each in node.children[1:-1]] == ["=="]
            return [node.children[0], node.children[-1]] if is_equality else []
        arguments = node.child_by_field_name("arguments")
        callee = file.view[node.start_byte : arguments.start_byte] if arguments else ""
        callee = re.sub(r"\(.*\)", "", callee, flags=re.S)
        if not arguments or not _EQUALITY.match(callee) or expectations.is_loose(callee, file.of(arguments)):
            return []
        values = [
            each for each in arguments.named_children if not re.search("comment|keyword|splat", each.type)
        ]
        starts_with_a_message = file.family == "java" and values[2:] and file.of(values[0]).startswith('"')
        return values[-2:] if starts_with_a_message else values[:2]

    def _indent(self, node: "Node") -> str | None:
        """None unless the node starts its line."""
        before = self.file.view[self.file.view.rfind("\n", 0, node.start_byte) + 1 : node.start_byte]
        return None if before.strip() else before

    def _fail(self, nonce: str) -> str:
        return _FAIL.get(self.file.family, "").format(nonce[:4], nonce[4:])

    def _nonce(self, kind: Kind, name: str) -> str:
        self._seen[kind, name] += 1
        key = ascii((self.seed, self.file.path, kind, name, self._seen[kind, name]))
        return "zq" + hashlib.sha256(key.encode()).hexdigest()[:8]


def _may_be_caught(statement: "Node") -> bool:
    """If so, the test may be content with another value too."""
    if statement.type == "call_expression" and statement.parent:
        statement = statement.parent
    around = statement.parent.parent if statement.parent else None
    handlers = ("except_clause", "catch_clause")
    return bool(
        around and around.type == "try_statement" and any(each.type in handlers for each in around.children)
    )
