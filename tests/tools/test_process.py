import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from confucius.tools.shell.processes import living
from confucius.tools.terminal.keyboard import typed
from confucius.tools.terminal.screen import KEPT_BYTES, Screen
from confucius.tools.waiting import Sought
from tests.support.toolbox import eventually, toolbox

PYTHON = f"{sys.executable} -S"


@pytest.fixture
def box(tmp_path):
    with toolbox(tmp_path) as box:
        yield box


def start(box, command, **more):
    return box.says("process", action="start", command=command, **more)


def test_a_program_has_a_controlling_terminal_and_the_shells_state(box):
    box.bash("mkdir sub; cd sub; export SHOWN=1; plain=2; greet() { echo hello; }")
    command = "pwd; printenv SHOWN; echo $plain >/dev/tty; greet; cat /proc/self/oom_score_adj; exit 3"
    result = box.call("process", action="start", command=command)
    assert result.output == f"{box.root}/sub\n1\n2\nhello\n1000\n[Program 1 ended with exit code 3.]"
    assert result.exit_code == 3


def test_the_command_is_on_no_command_line(box):
    shown = start(box, "echo $$ marker; read", until="marker")
    assert "marker" not in " ".join(psutil.Process(int(shown.split()[0])).cmdline())


def test_input_and_control_keys_reach_the_program(box):
    (box.root / "loop.py").write_text(
        "import signal\nsignal.signal(2, signal.default_int_handler)\n"
        "while True:\n try: print(input('> ').upper())\n except KeyboardInterrupt: print('stopped')\n"
    )
    start(box, f"{PYTHON} loop.py", until="> ")
    assert box.says("process", action="send", text="héllo") == "HÉLLO\n> \n[Program 1 is running.]"
    assert "stopped" in box.says("process", action="send", keys="ctrl-c", until="stopped")
    assert "4095 bytes" in box.refuses("process", action="send", text="x" * 5000)
    assert "exit code 1" in box.says("process", action="send", keys="ctrl-d", until="never")
    assert "Nothing was sent" in box.refuses("process", action="send", text="more")


def test_a_program_that_works_in_silence_is_not_taken_for_quiet(box):
    work = (
        "import time; print('one'); t = time.time()\nwhile time.time() - t < 0.6: pass\nprint('two'); input()"
    )
    assert start(box, f'{PYTHON} -c "{work}"').startswith("one\ntwo\n")


def test_a_wait_ends_at_its_timeout(box):
    said = start(box, "sleep 600", until="never", timeout=0.1)
    assert "did not show within 0.1 s" in said and "not a regular expression" in said


def test_a_chatty_program_runs_on_while_nobody_reads(box):
    start(box, "read; seq 300000; touch done; read", timeout=0)
    box.says("process", action="send", text="", timeout=0)
    eventually((box.root / "done").exists)
    shown = box.says("process", action="read", until="300000")
    assert shown.startswith("1\n2\n") and "characters cut" in shown and "\n300000\n" in shown


def test_a_program_that_reads_nothing_does_not_block_send(box):
    start(box, "stty raw; echo ready; sleep 600", until="ready")
    assert "did not read" in box.refuses("process", action="send", text="x" * 500_000, timeout=0.1)


def test_a_background_job_outlives_its_command_and_stop_lets_it_clean_up(box):
    start(
        box,
        """sh -c 'trap "echo bye; exit" TERM; echo ready; while :; do sleep 0.05; done' &""",
        until="ready",
    )
    shown = box.says("process", action="stop")
    assert "bye" in shown and "Program 1 ended" in shown


def test_stop_kills_what_ignores_it_or_left_the_session(box, monkeypatch):
    monkeypatch.setattr("confucius.tools.terminal.terminals.GRACE", 0.1)
    shown = start(box, """setsid -w sh -c 'trap "" TERM HUP; echo $$ ready; sleep 600'""", until="ready")
    box.says("process", action="stop", id=1)
    eventually(lambda: int(shown.split()[0]) not in living())


def test_the_end_of_the_run_ends_programs_and_the_wait(box):
    pid = int(start(box, "echo $$ ready; sleep 600", until="ready").split()[0])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.call, "process", action="read", until="never", timeout=600)
        box.workbench.halt()
        waiting.result(30)
    eventually(lambda: pid not in living())


def test_list_shows_ports_and_neither_zombies_nor_the_agent(box):
    (box.root / "serve.py").write_text(
        "import os, socket\ns = socket.create_server(('127.0.0.1', 0))\n"
        "dead = os.fork() or os._exit(0)\nos.waitid(os.P_PID, dead, os.WEXITED | os.WNOWAIT)\n"
        "print(os.getpid(), dead, s.getsockname()[1], 'ready'); input()\n"
    )
    pid, dead, port = start(box, f"{PYTHON} serve.py", until="ready").split()[:3]
    listed = box.says("process", action="list")
    assert re.search(rf"^{pid} 1 \w+ \d+% \d+MB 127.0.0.1:{port} .*serve.py$", listed, re.MULTILINE)
    assert not re.search(rf"^({dead}|{os.getpid()}) ", listed, re.MULTILINE)


def test_mistakes_name_their_fix(box):
    assert "Use start" in box.refuses("process", action="read")
    assert "`command`" in box.refuses("process", action="start")
    assert "NUL" in box.refuses("process", action="start", command="a\0")
    assert "unexpected EOF" in start(box, "echo 'open")
    assert "no program 7" in box.refuses("process", action="stop", id=7)
    assert "`text` or `keys`" in box.refuses("process", action="send")
    assert "no key 'hyper'" in box.refuses("process", action="send", keys="hyper")


def test_keys():
    assert typed("a\nb\n", None) == b"a\rb\r"
    assert typed("", None) == b"\r"
    assert typed("", "Ctrl+C up q enter") == b"\x03\x1b[Aq\r"


def test_the_screen_is_bounded_and_still_sees_text_that_it_drops():
    screen, sought = Screen(), Sought("error|Listening on")
    screen.look_for(sought, in_unread=True)
    for chunk in (b"x\n" * KEPT_BYTES, b"\x1b[1mListe", b"ning\x1b[0m on 80\r\n", b"y\n" * KEPT_BYTES):
        screen.write(chunk)
    text, dropped = screen.take()
    assert sought.line == "Listening on 80"
    assert dropped and "Listening" not in text


def test_the_screen_keeps_a_lines_last_drawing_and_whole_characters():
    screen = Screen()
    screen.write(b"10%\r50%\r100%\r\n\xc3")
    assert screen.take() == ("100%\n", 0)
    screen.write(b"\xa9")
    assert screen.take() == ("é", 0)
