import hashlib
import tracemalloc

import pytest

from tests.support.local import Bench, make_repo


@pytest.fixture
def bench(tmp_path):
    with Bench(make_repo(tmp_path / "repo"), command_timeout=60) as bench:
        yield bench


def test_prompts_and_markers_mean_nothing(bench):
    bench.bash("PS1='> '; unset PROMPT_COMMAND; exec >/dev/null")
    result = bench.bash("printf '> \\n$ 0\\0exit'; (exit 127)")
    assert (result.output, result.exit_code) == ("> \n$ 0\u2400exit\n[Exit code 127.]", 127)
    assert bench.bash("echo next").output == "next\n"


@pytest.mark.parametrize(
    "mischief",
    [
        "exec </dev/null",
        "exec 0<&- 1>&- 2>&-",
        "exec 199>/dev/null 10>/dev/null",
        "printf() { :; }; declare() { :; }; source() { :; }; pwd() { :; }; alias builtin=false",
        "trap 'echo noise >/dev/null' DEBUG; trap '' EXIT",
        "set -x",
        "set -v",
        "set -o noclobber; IFS=x; PATH=",
        "break; continue",
        "return 0",
        "exec true",
        "kill -9 $$",
        "unset -f __report; __report() { :; }",
    ],
)
def test_no_command_wedges_the_shell(bench, mischief):
    bench.bash("export KEPT=yes")
    assert not bench.bash(mischief).is_error
    assert bench.bash('echo "$KEPT"').output == "yes\n"


def test_awkward_bash_runs_as_from_a_file(bench):
    body = "<a>\n\t$x `y` \\n !z\n" * 11_000
    assert bench.bash(f"cat >page <<'EOF'\n{body}EOF").exit_code == 0
    assert hashlib.md5((bench.repo / "page").read_bytes()).digest() == hashlib.md5(body.encode()).digest()
    assert bench.bash('echo "hi!x" # note').output == "hi!x\n"
    assert bench.bash("# only a comment").exit_code == 0


def test_errexit_lasts_one_call(bench):
    result = bench.bash("cd sub; A=1; set -euo pipefail; false; echo no")
    assert result.exit_code == 1 and "no\n" not in result.output
    assert bench.bash("set -e; true").exit_code == 0
    assert bench.bash("false; echo ok $UNSET$A ${PWD##*/}").output == "ok 1 sub\n"


def test_exit_returns_at_once_and_the_model_is_told(bench):
    result = bench.bash("f() { echo kept; }; sleep 300 & exit 3")
    assert result.exit_code == 3 and "The shell ended" in result.output and result.seconds < 30
    assert bench.bash("pwd; f").output == f"{bench.repo}\nkept\n"


@pytest.mark.parametrize("unfinished", ['echo "abc', "cat <<EOF\nabc", "if true; then", "echo $("])
def test_unfinished_syntax_is_a_quick_error(bench, unfinished):
    result = bench.bash(unfinished)
    assert result.output.startswith("bash: ") and not result.is_error
    assert bench.bash("echo next").output == "next\n"


def test_a_background_job_lives_on_in_silence(bench):
    assert bench.bash("(while :; do seq 20000; echo >>../ticks; sleep 0.01; done) &").exit_code == 0
    waited = bench.bash("until [ $(cat ../ticks 2>/dev/null | wc -l) -gt 5 ]; do sleep 0.02; done; echo on")
    assert waited.output == "on\n"
    assert bench.bash("kill %1; wait %1 2>/dev/null").exit_code == 143


def test_input_is_at_its_end(bench):
    assert bench.bash("cat; read x; echo $?; cat <sub/b.txt; cat").output == "1\nb\n"
    assert bench.bash("bash -c 'read -p \"y/n? \" a </dev/tty || echo none'").output.endswith("none\n")


def test_nothing_waits_for_a_key(tmp_path):
    waits = {"PAGER": "sleep 999;", "GIT_PAGER": "sleep 999;", "EDITOR": "sleep 999;", "VISUAL": "sleep 999;"}
    with Bench(make_repo(tmp_path / "repo"), waits, command_timeout=60) as bench:
        assert "first" in bench.bash("git --paginate log").output
        assert bench.bash("git var GIT_PAGER").output == "cat\n"  # for `process`, which has a terminal
        assert bench.bash("echo x >>a.txt; git commit -a").exit_code == 1


def test_state_persists_after_a_failure(bench):
    assert bench.bash(
        "cd sub && export A=1 && B=(x 'y z') && umask 077 && alias hi='echo ho' && false"
    ).exit_code
    probe = 'pwd; printenv A; echo "${B[1]}"; umask\nhi'
    assert bench.bash(probe).output == f"{bench.repo}/sub\n1\ny z\n0077\nho\n"
    bench.bash("unset LANG; exit")
    assert bench.bash(probe).output == f"{bench.repo}/sub\n1\ny z\n0077\nho\n"
    assert bench.bash("printenv LANG").exit_code == 1


def test_awkward_values_survive_a_new_shell(bench):
    bench.bash("export V=$'a\\ndeclare -- b\\n\\xff\"$x'; declare -A M=([k]=v); mkdir \"a'\nb\"; cd a*b")
    before = bench.bash('printf %s "$V ${M[k]} $PWD" | od -c').output
    bench.bash("exit")
    assert bench.bash('printf %s "$V ${M[k]} $PWD" | od -c').output == before


def test_an_activated_venv_survives_and_restart_drops_it(bench):
    (bench.repo / "activate").write_text("OLD=$PATH; PATH=/venv/bin:$PATH; deactivate() { PATH=$OLD; }\n")
    bench.bash("source activate; exit")
    assert (
        bench.bash("echo ${PATH%%:*}; deactivate; echo ${PATH%%:*}").output == "/venv/bin\n/usr/local/bin\n"
    )
    bench.bash("source activate; cd sub")
    bench.call("bash", restart=True)
    assert bench.bash("echo ${PATH%%:*}; pwd").output == f"/usr/local/bin\n{bench.repo}\n"


def test_the_shell_outlives_its_folder_and_its_files(bench):
    bench.bash(f"cd sub; rm -r ../sub {bench.workbench.machine.scratch}/shell")
    bench.bash("exit")
    assert bench.bash("pwd").output == f"{bench.repo}\n"


def test_only_changed_shell_state_is_recorded(bench):
    for command in ("true", "echo $RANDOM | cat", "cd sub", "f() { :; }"):
        bench.bash(command)
    assert [sorted(changes.shell) for changes in bench.changes[2:]] == [
        [],
        ["cwd", "variables"],
        ["functions"],
    ]


def test_huge_output_is_bounded(bench):
    tracemalloc.start()
    lines = bench.bash("echo first; yes 0123456789012345678 | head -c 500000000; echo last")
    one_line = bench.bash("head -c 50000000 /dev/zero | tr '\\0' x")
    endless = bench.bash("yes", timeout=0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    assert lines.output.startswith("first\n") and lines.output.endswith("last\n")
    assert "499,970,011 characters cut" in lines.output
    assert "49,970,000 characters cut" in one_line.output
    assert "timed out after 0.3 s" in endless.output
    assert all(len(result.output) < 31_000 for result in (lines, one_line, endless))
    assert sum(file.stat().st_size for file in bench.workbench.machine.scratch.glob("long/*")) < 8 << 20


def test_cut_output_can_be_read_from_its_file(bench):
    path = bench.bash("seq 20000").output.partition("all is in ")[2].split()[0]
    assert bench.bash(f"sed -n 10000p {path}").output == "10000\n"


def test_binary_output_is_valid_text(bench):
    assert bench.bash("printf 'a\\xff\\x00b\\e[31mc'; exit 4").output.startswith(
        "a\ufffd\u2400bc\n[Exit code 4."
    )
    result = bench.bash("cat /bin/ls")
    assert result.exit_code == 0 and b"\0" not in result.output.encode()


@pytest.mark.parametrize("offset", range(4))
def test_no_character_is_cut_in_half(bench, offset):
    result = bench.bash(f"head -c {offset} /dev/zero | tr '\\0' x; yes 😀 | head -n 700000 | tr -d '\\n'")
    assert "\ufffd" not in result.output and result.output.encode().count("😀".encode()) > 29_000
    assert bench.bash("printf '\\xf0\\x9f'; sleep 0.02; printf '\\x98\\x80'").output == "😀"


def test_silence_is_never_a_blank_result(bench):
    assert bench.bash("true").output == bench.bash("echo ' '").output == "[No output.]"


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("bash", {"command": "echo a\0b"}, "NUL"),
        ("bash", {}, "Give a `command`"),
        ("bash", {"cmd": "ls"}, "It takes: command, restart, timeout"),
        ("bash", {"command": ["ls"]}, "must be of type string"),
        ("str_replace_based_edit_tool", {"command": "undo", "path": "a"}, "one of: view"),
        ("str_replace_based_edit_tool", {"command": "view", "path": "a\0"}, "null"),
        ("python", {}, "The tools are: bash"),
    ],
)
def test_bad_input_goes_back_to_the_model(bench, tool, arguments, advice):
    result = bench.call(tool, **arguments)
    assert result.is_error and advice in result.output


def test_quoted_numbers_nulls_and_lone_surrogates_are_taken(bench):
    assert bench.bash("echo \ud83d", timeout="5", restart=None).output == "\ufffd\n"


def test_keys_are_neither_in_the_environment_nor_in_output(tmp_path):
    key = "sk-ant-not-a-real-key"
    (tmp_path / "key").write_text(key)
    with Bench(make_repo(tmp_path / "repo"), {"ANTHROPIC_API_KEY": key, "CONFUCIUS_MODEL": "x"}) as bench:
        assert not {"ANTHROPIC_API_KEY", "CONFUCIUS_MODEL"} & set(bench.bash("compgen -e").output.split())
        assert bench.bash("K=$(cat ../key); echo $K").output == "[redacted]\n"
        assert key not in repr(bench.changes)
