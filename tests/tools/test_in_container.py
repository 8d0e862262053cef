"""A scripted model uses the tools in real containers. This shows the tools at work, not a clever model."""

import re

import pytest

from confucius.events.types import Result
from tests.support import images
from tests.support.bundle import run_agent
from tests.support.toolbox import step

pytestmark = pytest.mark.container


def outputs(bundle, image, folder, script):
    ran = run_agent(bundle, image, folder, list(script.values()))
    assert ran.exit_code == 0, ran.output
    return dict(zip(script, (result.output for result in ran.events_of(Result)), strict=True))


@pytest.mark.release
def test_pdb_a_server_and_a_search_in_sympy(bundle, tmp_path):
    program = "from sympy import Symbol\\nx = Symbol('x')\\nprint(hasattr(x, '__dict__'))\\n"
    script = {
        "write": f'printf "{program}" >/tmp/bug.py',
        "pdb": step("process", action="start", command="python -m pdb /tmp/bug.py", until="(Pdb)"),
        "import": step("process", action="send", text="next", timeout=120),
        "step": step("process", action="send", text="step"),
        "serve": step(
            "process", action="start", command="python -m http.server 0 -b 127.0.0.1", until="port"
        ),
        "list": step("process", action="list"),
        "print": step("process", action="send", id=1, text="p name, cls.__name__"),
        "quit": step("process", action="send", id=1, keys="ctrl-d", until="the end"),
        "stop": step("process", action="stop", id=2),
        "after": step("process", action="list"),
        "defined": step("code_search", action="definitions", symbol="Printable"),
        "used": step("code_search", action="uses", symbol="Printable"),
    }
    said = outputs(bundle, images.task_image("sympy__sympy-20590"), tmp_path, script)
    assert "-> x = Symbol('x')\n(Pdb)" in said["import"]
    assert "/testbed/sympy/core/symbol.py" in said["step"]
    assert "('x', 'Symbol')" in said["print"]
    assert "Program 1 ended" in said["quit"]
    port = re.search(r"port (\d+)", said["serve"])[1]
    assert re.search(rf"\d+ 2 \w+ \d+% \d+MB 127.0.0.1:{port} python -m http.server", said["list"])
    assert "No process is running" in said["after"]
    assert re.match(r"sympy/core/_print_helpers.py\n  \d+-\d+: class Printable:", said["defined"])
    assert "class Basic(Printable" in said["used"]


def test_the_tools_work_on_busybox_alone(bundle, bare_image, tmp_path):
    editor = "str_replace_based_edit_tool"
    script = {
        "shell": step("process", action="start", command="PS1='sh> ' sh -i", until="sh> "),
        "sleep": step("process", action="send", text="echo $((6 * 7)); sleep 600", until="42"),
        "interrupt": step("process", action="send", keys="ctrl-c", until="sh> "),
        "serve": step("process", action="start", command="httpd -f -p 127.0.0.1:8123"),
        "orphans": "for i in $(seq 500); do (true &); done; (bash -c 'sleep 600; :' &)",
        "list": step("process", action="list"),
        "later": "mkdir /tmp/logs; (while sleep 0.2; do echo tick >>/tmp/logs/app; done) >/dev/null &",
        "line": step("watch", path="/tmp/logs/app", until="tick"),
        "change": step("watch", path="/tmp/logs"),
        "go": step(editor, command="create", path="a.go", file_text="package a\nfunc add( {}\n"),
        "ts": step(editor, command="create", path="a.ts", file_text="function add(a: number) {}\n"),
        "js": step(editor, command="create", path="a.js", file_text="function add() {}\n"),
        "search": step("code_search", action="definitions", symbol="add"),
        "back": step("checkpoint", action="restore", name="start"),
    }
    said = outputs(bundle, images.buggy(bare_image), tmp_path, script)
    assert "job control turned off" not in said["shell"]
    assert "42" in said["sleep"] and "did not show" not in said["interrupt"]
    assert "127.0.0.1:8123 httpd" in said["list"] and "bash -c sleep 600" in said["list"]
    assert not re.search(r"zombie|/data|confucius|git|--norc|^1 ", said["list"], re.MULTILINE), said["list"]
    assert len(said["list"].splitlines()) < 12
    assert "has:\ntick" in said["line"] and "/tmp/logs/app was modified" in said["change"]
    assert "syntax error at line 2" in said["go"]
    assert all(f"{name}\n  1" in said["search"] for name in ("calc.py", "a.ts", "a.js"))
    assert "Files put back: 3." in said["back"]


@pytest.mark.release
def test_searching_editing_and_waiting_in_django(bundle, tmp_path):
    editor, options = "str_replace_based_edit_tool", "django/contrib/admin/options.py"
    script = {
        "uses": step("code_search", action="uses", symbol="_saveasnew"),
        "grep": "git grep -w _saveasnew | wc -l",
        "defined": step("code_search", action="definitions", symbol="HttpResponseBase.make_bytes"),
        "cd": "cd tests; python -m http.server no-port >/tmp/log 2>&1 &",
        "died": step("watch", path="/tmp/log", until="Serving", timeout=200),
        "lost": step(editor, command="view", path=options),
        "all": step(
            editor,
            command="str_replace",
            path=f"../{options}",
            old_str="_saveasnew",
            new_str="_x",
            replace_all=True,
        ),
    }
    said = outputs(bundle, images.task_image("django__django-11133"), tmp_path, script)
    assert len(re.search(rf"{options}\n((?:  .*\n)+)", said["uses"])[1].splitlines()) == 5
    left_out = sum(map(int, re.findall(r"Left out: (\d+)", said["uses"])))
    assert len(re.findall(r"(?m)^  \d+", said["uses"])) + left_out == int(said["grep"])
    assert "    |             return bytes(value)" in said["defined"]
    assert "invalid int value" in said["died"] and "The wait ended early" in said["died"]
    assert f"Did you mean /testbed/{options}?" in said["lost"] and "in 5 places" in said["all"]
