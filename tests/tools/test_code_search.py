import os

import pytest

from confucius.errors import SetupError
from confucius.tools.code import search
from tests.support.toolbox import toolbox

FILES = {
    "shop.py": '''\
LOW, HIGH = 1, 2


class Cart:
    """Call total for the sum."""

    rate: float = 0.2

    @property
    def total(self):
        local = HIGH  # not the total
        return local


class Order:
    def total(self):
        return Cart().total + subtotal


def größe():
    pass
''',
    "server.go": """\
package main

const (
\tPort = 80
)

type Server struct {
\tAddr string
}

func (s *Server) Listen() int { return Port }

func main() { new(Server).Listen() }
""",
    "app.js": """\
class Widget {
  async render() { return $load(); }
}
const $load = () => <b>render</b>;
Widget.prototype.hide = function () {};
const api = {
  fetchAll: () => 1,
};
""",
    "types.ts": "export interface Shape {\n  area(): number;\n}\nexport enum Color {\n  Red,\n}\n",
    "view.tsx": "export function View(shape: Shape) {\n  return <p>{shape.area()}</p>;\n}\n",
    "lib.rs": "pub fn launch() {}\nfn main() { launch(); }\n",
    "Main.java": "class Main {\n  void greet() {}\n}\n",
    "node_modules/x/index.js": "class Widget {}\n",
    "blob.bin": b"\0 launch",
}


@pytest.fixture(scope="module", params=[pytest.param("rg", marks=pytest.mark.slow), "no rg"])
def box(request, tmp_path_factory):
    """With the bundle's ripgrep (which takes a build), and with none."""
    environ = {}
    if request.param == "rg":
        runtimes = request.getfixturevalue("bundle") / ".runtime"
        environ["CONFUCIUS_RUNTIME"] = str(runtimes / (runtimes / "current").read_text().split()[0])
    with (
        toolbox(tmp_path_factory.mktemp("search"), FILES, environ) as box,
        pytest.MonkeyPatch.context() as patch,
    ):
        box.bash("true")
        if request.param == "rg":
            patch.delattr("confucius.tools.code.grep._without_rg")
        else:
            patch.setattr(box.workbench.machine, "program", _missing)
        yield box


def _missing(name, **_):
    raise SetupError(f"no {name}")


def without_bodies(answer):
    return "\n".join(line for line in answer.splitlines() if not line.startswith("    |"))


def find(box, action, symbol=None, **more):
    return box.says("code_search", action=action, symbol=symbol, **more)


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("total", "shop.py\n  10-12 in Cart: def total(self):\n  16-17 in Order: def total(self):"),
        ("Order.total", "shop.py\n  16-17 in Order: def total(self):"),
        ("HIGH", "shop.py\n  1: LOW, HIGH = 1, 2"),
        ("rate", "shop.py\n  7 in Cart: rate: float = 0.2"),
        ("größe", "shop.py\n  20-21: def größe():"),
        ("Port", "server.go\n  4: Port = 80"),
        ("Addr", "server.go\n  8 in Server: Addr string"),
        ("Server.Listen", "server.go\n  11 in Server: func (s *Server) Listen() int { return Port }"),
        ("Widget", "app.js\n  1-3: class Widget {"),
        ("render", "app.js\n  2 in Widget: async render() { return $load(); }"),
        ("$load", "app.js\n  4: const $load = () => <b>render</b>;"),
        ("hide", "app.js\n  5: Widget.prototype.hide = function () {};"),
        ("fetchAll", "app.js\n  7 in api: fetchAll: () => 1,"),
        ("area", "types.ts\n  2 in Shape: area(): number;"),
        ("Red", "types.ts\n  5 in Color: Red,"),
        ("View", "view.tsx\n  1-3: export function View(shape: Shape) {"),
        ("launch", "Matched as text, not parsed:\nlib.rs\n  1: pub fn launch() {}"),
        ("greet", "Matched as text, not parsed:\nMain.java\n  2: void greet() {}"),
    ],
)
def test_definitions(box, symbol, shown):
    assert without_bodies(find(box, "definitions", symbol)) == shown


def test_the_first_definitions_come_with_the_start_of_their_bodies(box):
    assert find(box, "definitions", "Cart.total").splitlines()[2:] == [
        "    |         local = HIGH  # not the total",
        "    |         return local",
    ]
    (box.root / "long.py").write_text(("def lengthy():\n" + "    step()\n" * 30) * 5)
    shown = find(box, "definitions", "lengthy")
    assert (shown.count("def lengthy"), shown.count("step()"), shown.count("[18 more lines]")) == (5, 36, 3)


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("total", "shop.py\n  17 in Order.total: return Cart().total + subtotal"),
        ("Listen", "server.go\n  13 in main: func main() { new(Server).Listen() }"),
        ("$load", "app.js\n  2 in Widget.render: async render() { return $load(); }"),
        ("area", "view.tsx\n  2 in View: return <p>{shape.area()}</p>;"),
        (
            "launch",
            "Matched as text, not parsed:\nlib.rs\n  1: pub fn launch() {}\n  2: fn main() { launch(); }",
        ),
    ],
)
def test_uses_leave_out_comments_and_longer_names(box, symbol, shown):
    assert find(box, "uses", symbol).partition("\n[Left out")[0] == shown


def test_uses_show_matches_in_strings_and_count_the_rest(box):
    (box.root / "form.py").write_text(
        'def _again(request):\n    """Is _again set?"""\n    # _again\n    page = """<p>\n<input name=_again>"""\n'
        '    return "_again" in request.POST\n'
    )
    (box.root / "form.go").write_text('package main\n\nvar key = "_again"\n')
    assert find(box, "uses", "_again").splitlines() == [
        "form.go",
        '  3 in key: var key = "_again"',
        "form.py",
        '  5 in _again: <input name=_again>"""',
        '  6 in _again: return "_again" in request.POST',
        "[Left out: 3 lines of definitions, comments or docstrings.]",
    ]


def test_a_long_signature_and_docstring_leave_room_for_the_code(box):
    docstring = '    r"""\n    Wind it.\n' + "    More.\n" * 20 + '    """\n'
    (box.root / "wordy.py").write_text(f"def wind(\n    a,\n    b=1,\n) -> int:\n{docstring}    return a\n")
    shown = find(box, "definitions", "wind")
    (box.root / "wordy.py").unlink()
    assert shown.endswith('def wind(a, b=1) -> int:\n    |     """Wind it. ..."""\n    |     return a')


def test_outline(box):
    assert find(box, "outline", path="shop.py").splitlines() == [
        "shop.py",
        "1: LOW, HIGH = 1, 2",
        "4-12: class Cart:",
        "  7: rate: float = 0.2",
        "  10-12: def total(self):",
        "15-17: class Order:",
        "  16-17: def total(self):",
        "20-21: def größe():",
    ]
    assert "1: pub fn launch() {}" in find(box, "outline", path="lib.rs")


def test_an_edit_shows_even_with_the_same_size_and_time(box):
    file = box.root / "fresh.py"
    file.write_text("def fresh(): ...\n")
    assert "1: def fresh" in find(box, "definitions", "fresh")
    before = file.stat()
    file.write_text("\ndef fresh(): ...")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "2: def fresh" in find(box, "definitions", "fresh")
    file.unlink()
    assert "No definition" in find(box, "definitions", "fresh")


def test_a_common_name_says_what_was_not_parsed_or_shown(box, monkeypatch):
    monkeypatch.setattr(search, "BUDGET", 300)
    (box.root / "many").mkdir()
    for name in "abcd":
        (box.root / f"many/{name}.py").write_text("often()\n" * 25 + "'#'  # often not\n'''\noften not'''\n")
    shown = find(box, "uses", "often", path="many")
    assert shown.count("often()") == search.MAX_HITS and "often not" not in shown
    assert "Matched as text, not parsed:\nmany/b.py" in shown
    # Of the 108 lines that match, 60 are shown.
    assert "44 more lines match in 2 files: many/c.py, many/d.py" in shown and "Left out: 4 lines" in shown


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-16", "\r\n"), ("utf-8", "\r")])
def test_other_encodings_and_line_ends(box, encoding, line_end):
    (box.root / "saved.py").write_text("x = 1\ndef saved():\n    pass\n", encoding, newline=line_end)
    assert find(box, "definitions", "saved") == "saved.py\n  2-3: def saved():\n    |     pass"


def test_odd_files_and_names(box):
    (box.root / "-odd name.py").write_bytes(b"\xef\xbb\xbf# \xe9\r\ndef odd():\r\n    pass\r\n")
    assert find(box, "definitions", "odd") == "-odd name.py\n  2-3: def odd():\n    |     pass"
    assert "No use" in find(box, "uses", "--files(*[")
    assert "No definition" in find(box, "definitions", "local")
    assert "None found directly in Other" in find(box, "definitions", "Other.total")
    assert "Widget {}" in find(box, "definitions", "Widget", path="node_modules/x")


def test_mistakes_name_their_fix(box):
    assert "`symbol`" in box.refuses("code_search", action="uses")
    assert "run grep in bash" in box.refuses("code_search", action="uses", symbol="def total")
    assert "`path` of a file" in box.refuses("code_search", action="outline")
    assert "no file or folder" in box.refuses("code_search", action="outline", path="none.py")
    assert "binary" in box.refuses("code_search", action="outline", path="blob.bin")
