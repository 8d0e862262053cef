"""Where a file's syntax tree defines tests."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from confucius.host.threads import cached_property
from confucius.tools.code import languages

if TYPE_CHECKING:
    from tree_sitter import Node

Edit = tuple[int, int, str]  # a span of `File.view`, and what takes its place

_MORE_LANGUAGES = {
    ".rs": "rust",
    ".java": "java",
    **dict.fromkeys((".sh", ".bash"), "bash"),
    **dict.fromkeys((".c", ".cc", ".cpp", ".cxx"), "cpp"),
}
_INTERPRETERS = {"sh": "bash", "python": "python", "node": "javascript"}
# Scripts that are sourced, or given to sh, often have no first line that says what they are.
_MAY_BE_SHELL = re.compile(r"|\.(spec|test|t|inc|lib|case)")
_SHELL = re.compile(r"""^(?:(?:\.|source) [\w"$./]\S*|\w+ ?\(\) \{|\S.{0,300}; (?:then|do))$""", re.M)
_FUNCTIONS = {
    *("function_definition", "function_declaration", "function_expression", "function_item"),
    *("method_definition", "method_declaration", "generator_function"),
    *("lambda", "lambda_expression", "arrow_function", "func_literal", "closure_expression", "async_block"),
}
_JS_TEST = re.compile(r"(\w+\.)?(test|it|specify)(\.(only|concurrent|serial))*(\.each\b.*)?", re.S)
_GUARDED = re.compile(r"# *ifdef +\w*TEST.*\bmain\(|if __name__ == .*\bassert\b", re.S)
_DOCTEST = re.compile(r"[ru]?[\"'].*>>> ", re.S)
_RUST_TEST = re.compile(r"#\[(\w+::)?(rs)?test\b")
_RUST_ONLY_IN_TESTS = re.compile(r"#\[cfg\((all\()?test\b")


@dataclass(frozen=True)
class Test:
    name: str
    function: "Node"
    body: "Node"


@dataclass(frozen=True)
class Inline:
    """Lines of a source file that are tests: a block for tests alone, or a doc comment with examples."""

    key: str  # the same in every version of the file
    lines: slice
    is_doc: bool


class File:
    def __init__(self, path: str, text: str) -> None:
        self.path = path
        # One character for each byte, which is how tree-sitter counts.
        self.view = text.encode(errors="surrogateescape").decode("latin-1")
        program = re.match(r"#!.*(sh|python|node)[\d.]*\b", text)
        self.language = (
            languages.language_of(path)
            or _MORE_LANGUAGES.get(PurePosixPath(path).suffix)
            or (_INTERPRETERS[program[1]] if program else "")
            or ("bash" if _MAY_BE_SHELL.fullmatch(PurePosixPath(path).suffix) and _SHELL.search(text) else "")
        )

    @cached_property
    def root(self) -> "Node | None":
        if not self.language or len(self.view) > languages.MAX_BYTES:
            return None
        tree = languages.parse(self.language, self.view.encode("latin-1"))
        return tree.root_node if tree else None

    @property
    def family(self) -> str:
        return "javascript" if self.language in ("typescript", "tsx") else self.language

    def of(self, node: "Node | None") -> str:
        return self.view[node.start_byte : node.end_byte] if node else ""

    def field(self, node: "Node", name: str) -> str:
        return self.of(node.child_by_field_name(name))

    def edited(self, edits: Iterable[Edit]) -> str:
        """An edit that overlaps an earlier one is left out."""
        parts, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            if start >= done:
                parts += [self.view[done:start], text]
                done = end
        return plain("".join([*parts, self.view[done:]]))

    @cached_property
    def tests(self) -> list[Test]:
        # A JavaScript test is an argument, and is often inside another function.
        nodes = within(self.root, nested=self.family == "javascript") if self.root else ()
        named = ((self._test_name(node), node) for node in nodes if node.type in _FUNCTIONS)
        return [
            Test(plain(name), node, body)
            for name, node in named
            if name and (body := node.child_by_field_name("body"))
        ]

    @cached_property
    def inline_tests(self) -> list[Inline]:
        if not self.root:
            return []
        found: list[Inline] = []
        parts = self._rust_parts(self.root, "") if self.language == "rust" else self._test_blocks(self.root)
        for each in sorted(parts, key=lambda each: each.lines.start):
            twins = sum(other.key.partition("#")[0] == each.key for other in found)
            found.append(Inline(f"{each.key}#{twins}", each.lines, each.is_doc))
        return found

    def _test_name(self, node: "Node") -> str:
        name = self.field(node, "name")
        match self.family:
            case "python":
                return name if name.startswith("test") else ""
            case "go":
                return name if name.startswith("Test") and name != "TestMain" else ""
            case "rust":
                marks = "".join(map(self.of, _leading(node)))
                return name if _RUST_TEST.search(marks) and "should_panic" not in marks else ""
            case "java":
                head = self.of(node).partition("{")[0]
                return name if re.search(r"@\w*Test\b|\bvoid test\w*\(\)", head) else ""
            case "cpp":
                macro = re.fullmatch(
                    r"TEST(?:_[FP])?\s*\(.*,\s*(\w+)\s*\)", self.field(node, "declarator"), re.S
                )
                return macro[1] if macro else ""
            case "javascript":
                arguments = node.parent
                call = arguments.parent if arguments and arguments.type == "arguments" else None
                if arguments and call and _JS_TEST.fullmatch(self.field(call, "function")):
                    title = arguments.named_children[0]
                    return "" if title == node else self.of(title).strip("\"'`")
        return ""

    def _rust_parts(self, block: "Node", prefix: str) -> Iterator[Inline]:
        if top := [each for each in block.children if self.of(each).startswith("//!")]:
            yield from self._rust_doc(top, f"{prefix}!")
        for item in block.named_children:
            if item.type.endswith(("comment", "attribute_item")):
                continue
            leading = _leading(item)
            key = prefix + (self.field(item, "name") or self.field(item, "type") or self.of(item)[:80])
            marks = [each for each in leading if each.type == "attribute_item"]
            if any(_RUST_TEST.match(mark) or _RUST_ONLY_IN_TESTS.match(mark) for mark in map(self.of, marks)):
                yield Inline(key, self._lines(marks[0], item), False)
                continue
            yield from self._rust_doc([each for each in leading if self.of(each).startswith("///")], key)
            body = item.child_by_field_name("body")
            if body and body.type == "declaration_list" and prefix.count("::") < 20:
                yield from self._rust_parts(body, f"{key}::")

    def _rust_doc(self, comments: list["Node"], key: str) -> Iterator[Inline]:
        if any("```" in self.of(each) for each in comments):
            yield Inline(f"{key} doc", self._lines(comments[0], comments[-1]), True)

    def _test_blocks(self, root: "Node") -> Iterator[Inline]:
        for block in root.named_children if self.family in ("python", "javascript", "cpp") else ():
            tests = [each for each in self.tests if block.start_byte <= each.body.start_byte < block.end_byte]
            if tests or _GUARDED.match(self.of(block)):
                yield Inline(
                    self.field(block, "name") or (tests[0].name if tests else ""),
                    self._lines(block, block),
                    False,
                )
            elif self.family == "python" and ">>> " in self.of(block):
                for node in (block, *within(block, nested=True)):
                    owner = node.parent.parent if node.parent else None
                    if node.type == "expression_statement" and _DOCTEST.match(self.of(node)):
                        name = self.field(owner, "name") if owner else ""
                        yield Inline(f"{name} doc", self._lines(node, node), True)

    def _lines(self, first: "Node", last: "Node") -> slice:
        return slice(self.line_at(first.start_byte), self.line_at(last.end_byte - 1) + 1)

    def line_at(self, offset: int) -> int:
        return self.view.count("\n", 0, offset)


def within(node: "Node", nested: bool = False) -> Iterator["Node"]:
    """Every node below this one, in order. Without `nested`, none inside another function."""
    waiting = node.named_children[::-1]
    while waiting:
        yield (each := waiting.pop())
        if nested or each.type not in _FUNCTIONS:
            waiting += each.named_children[::-1]


def plain(view: str) -> str:
    return view.encode("latin-1").decode(errors="surrogateescape")


def _leading(item: "Node") -> list["Node"]:
    """The attributes and comments above a Rust item."""
    found: list[Node] = []
    while (above := item.prev_named_sibling) and above.type.endswith(("comment", "attribute_item")):
        found.insert(0, item := above)
    return [each for each in found if each.type != "inner_attribute_item"]
