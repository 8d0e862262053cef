"""Has the bundle's SDKs load what their packages re-export only when it is asked for.

`import anthropic` runs some 3,900 modules, and a call needs a third of them. Only `__init__.py` files change, and
only their relative imports. A file that could tell the difference stays as it is, and is merely slow.
"""

import ast
from pathlib import Path

SDKS = ("anthropic", "openai")

# It would load every name, only to shorten it in tracebacks.
_RENAMING = """\
__locals = locals()
for __name in __all__:
    if not __name.startswith('__'):
        try:
            __locals[__name].__module__ = 'anthropic'
        except (TypeError, AttributeError):
            pass"""
_SEES_ALL_NAMES = {"locals", "globals", "vars", "dir", "eval", "exec", "__getattr__", "__dir__"}
_ON_DEMAND = """
def __getattr__(name):
    from importlib import import_module
    from importlib.util import find_spec

    if name in _REEXPORTS:
        exec(_REEXPORTS[name], globals())
    elif name == "__all__":
        return [each for each in __dir__() if not each.startswith("_")]
    elif name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    elif not name.startswith("_"):
        exec(_STARS, globals())
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]

def __dir__():
    exec(_STARS, globals())
    return sorted({*globals(), *_REEXPORTS})
"""


def defer_reexports(package: Path) -> None:
    for file in package.rglob("__init__.py"):
        modules = {each.stem for each in file.parent.iterdir()}
        if source := _deferred(file.read_text(encoding="utf-8"), modules):
            file.write_text(source, encoding="utf-8")


def _deferred(source: str, modules: set[str]) -> str | None:
    body = ast.parse(ast.unparse(ast.parse(source)).replace(_RENAMING, "")).body
    nodes = [node for each in body for node in ast.walk(each)]
    used = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Del)}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if used & _SEES_ALL_NAMES:
        return None
    kept, stars, reexports = list[str](), list[str](), dict[str, str]()
    for statement in body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            for alias in statement.names:
                name = alias.asname or alias.name
                line = ast.unparse(ast.ImportFrom(statement.module, [alias], statement.level))
                if name == "*":
                    stars.append(line)
                elif (
                    line in (f"from . import {name}", f"from . import {name} as {name}") and name not in used
                ):
                    continue  # any module of the package is found by its name
                elif name in used or name in modules:  # importing that module would take the name
                    kept.append(line)
                else:
                    reexports[name] = line
        elif isinstance(statement, ast.Delete):
            names = map(ast.unparse, statement.targets)
            kept += [f"del {name}" for name in names if not reexports.pop(name, None)]
        else:
            kept.append(ast.unparse(statement))
    tables = f"_REEXPORTS = {reexports!r}\n_STARS = {'; '.join(stars)!r}"
    # Before what is kept, which may ask for them, and after what must come first.
    first = sum(line.startswith(('"', "'", "from __future__")) for line in kept)
    return "\n".join([*kept[:first], tables, _ON_DEMAND, *kept[first:], ""]) if reexports or stars else None
