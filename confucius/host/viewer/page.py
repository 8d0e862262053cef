"""The page: the files in `static/` as one document that may load nothing from elsewhere."""

import base64
import gzip
import hashlib
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from confucius.events.types import Json
from confucius.host.store.files import replacing
from confucius.host.viewer.source import Source, encode

STYLES = ("theme.css", "layout.css", "table.css", "rollout.css", "transcript.css", "team.css", "trend.css")

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def page(*, served: bool) -> str:
    """Only this script and this style run, by their hashes, and no string can be parsed as markup."""
    script = '"use strict";\n{\n' + "".join(_modules("main.js", {}).values()) + "}\n"
    style = "".join(map(_static, STYLES))
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
    return Template(_static("page.html")).substitute(
        policy=policy + "; connect-src 'self'" * served,
        mode="served" if served else "file",
        style=style,
        script=script,
    )


def write_report(source: Source, path: Path) -> None:
    """One file. The index comes first, so the overview is up before the browser has read the rollouts."""
    head, script, tail = page(served=False).partition("<script>")
    with replacing(path) as file:
        file.write(head + _embedded("index", source.index()) + script + tail)
        for key in source.rollouts():
            file.write(_embedded(key, source.rollout(key) or {}))


def _embedded(key: str, document: Json) -> str:
    # Neither a rollout's name nor base64 has a character that means anything in HTML.
    packed = base64.b64encode(gzip.compress(encode(document), 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="data/{key}">{packed}</script>\n'


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module after those it imports. They end up in one scope, so top-level names must all differ."""
    if name not in found:
        text = _static(name)
        for needed in _IMPORT.findall(text):
            _modules(needed, found)
        found[name] = re.sub(r"^export ", "", _IMPORT.sub("", text), flags=re.MULTILINE)
    return found


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
