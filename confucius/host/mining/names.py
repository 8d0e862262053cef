"""The names and texts that only the fix brings, and that the hidden tests need. No agent could guess them."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading.roles import import_name
from confucius.host.mining.split import Split
from confucius.host.testrun.syntax import File, plain, within

_WORD = re.compile(r"[^\W\d]\w+")
_LITERAL = re.compile(r"""(["'`])((?:\\.|(?!\1).)*)\1""")
# What differs between a text in the source and in a test: a placeholder, an escape, a pattern's wildcard.
_VARYING = re.compile(r"\$?\{[^{}]*\}|%[-+#\d.]*[a-zA-Z]|\\.|\.[*+]|^\^|\$$")
_DEFINITION = re.compile(
    r"(?!.*(parameter|import|package|argument|invocation))\w+_(definition|declarat\w+|item|spec|elem)"
)
_MOST = 200


def needed(split: Split, unheard_of: Callable[[Collection[str]], set[str]]) -> list[str]:
    """`unheard_of` picks those that the repository does not have before the commit."""
    tests = "\n".join(line for change in diffs.split(split.tests) for line in change.code)
    fix = "\n".join(line for change in split.code for line in change.code)
    words, defined, own = set(_WORD.findall(tests)), set[str](), set[str]()
    for change in split.code:
        files, by_keyword = split.versions(change), set[str]()
        old, new = (set(_definitions(file)) for file in files)
        for function, name in new - old:
            if name in words and (not function or re.search(rf"[(,]\s*{re.escape(name)}=", tests)):
                defined.add(name)
                by_keyword.add(function)
        for function, signature in _changed_signatures(*files):
            if function not in by_keyword and re.search(rf"\b{re.escape(function)}\(", tests):
                defined.add(signature)
    for change in diffs.split(split.tests):
        own.update(name for function, name in _definitions(split.versions(change)[1]) if not function)
    # These need no grammar: a member, a call, a keyword, a constant, or part of a string.
    used = set(re.findall(r"(?:(?<=\.)|(?<=::))[^\W\d]\w+|\b[^\W\d]\w+(?=\(|=[^=])|\b[A-Z]\w*_\w+", tests))
    shared = (used - own).intersection(_WORD.findall(fix)) | _shared_texts(fix, tests)
    found = (defined - own) | unheard_of(sorted(shared - defined)[:_MOST])
    parts = {each for each in found - defined for text in found - {each} if gives(text, each)}
    return sorted(found - parts | _modules(split, tests, unheard_of))


def gives(statement: str, name: str) -> bool:
    """A script without spaces, such as Chinese, may touch the name."""
    return bool(re.search(rf"(?<![A-Za-z0-9_]){re.escape(name)}(?![A-Za-z0-9_])", statement))


def _definitions(file: File) -> Iterator[tuple[str, str]]:
    """What other files can name: ("", a definition), or (a Python function, its parameter)."""
    for node in within(file.root) if file.root else ():
        if node.type == "assignment" or _DEFINITION.fullmatch(node.type):
            name = plain(file.field(node, "name") or file.field(node, "left"))
            yield "", name
            parameters = node.child_by_field_name("parameters") if file.language == "python" else None
            for parameter in parameters.named_children if parameters else ():
                yield name, re.split(r"\W", plain(file.of(parameter)))[0]


def _changed_signatures(before: File, after: File) -> Iterator[tuple[str, str]]:
    """Each function that now takes other arguments, and how it is to be called."""
    old, new = _signatures(before), _signatures(after)
    known = {name for name, _ in old}
    return ((name, text) for (name, form), text in new.items() if name in known and (name, form) not in old)


def _signatures(file: File) -> dict[tuple[str, str], str]:
    """By a function's name, and what its callers depend on. Python's annotations bind no caller."""
    found = {}
    for node in within(file.root) if file.root else ():
        if (name := plain(file.field(node, "name"))) and (listed := node.child_by_field_name("parameters")):
            each = [plain(file.of(one)) for one in listed.named_children if not one.type.endswith("comment")]
            text = " ".join(", ".join(each).split())
            found[name, str(len(each)) if file.language == "python" else text] = f"{name}({text})"
    return found


def _modules(split: Split, tests: str, unheard_of: Callable[[Collection[str]], set[str]]) -> set[str]:
    """The new files that the tests import. Go imports folders, and its tests lie in them."""
    imports = " ".join(re.findall(r"^.*\b(?:import|from|require\w*|use|include)\b.*", tests, re.M))
    new = [PurePosixPath(each.paths[-1]) for each in split.code if each.new or each.paths[1:]]
    packages = {path.parent for path in new if path.suffix == ".go" and path.parent.name}
    unknown = unheard_of({each.name for each in packages})
    files = (path for path in new if path.suffix != ".go" and gives(imports, import_name(str(path))))
    return {*map(str, files), *(f"{each}/" for each in packages if each.name in unknown)}


def _shared_texts(fix: str, tests: str) -> set[str]:
    """Such as an error's message, an option or a key."""
    ours, theirs = _texts(fix), _texts(tests)
    return {
        each
        for some, others in ((ours, theirs), (theirs, ours))
        for each in some
        if any(gives(other, each) for other in others)
    }


def _texts(code: str) -> set[str]:
    literals = (found[2] for line in code.split("\n") for found in _LITERAL.finditer(line[:500]))
    parts = (part.strip(" :,.") for each in literals for part in _VARYING.split(each))
    return {part for part in parts if len(part.encode()) >= 4 and part.isprintable() and _WORD.search(part)}
