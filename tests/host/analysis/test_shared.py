import json

import pytest

from confucius.events.types import Reply, Result, ToolCall
from confucius.host.analysis.report import Report
from confucius.host.analysis.scripts import runs_tests
from confucius.host.store.rollout import RolloutFolder
from tests.support import logs
from tests.support.runs import confucius, make_run, result


def run_of(folder, failed, passed=()):
    """Each rollout is its events, and has a patch of its own."""
    cases = [(False, each) for each in failed] + [(True, each) for each in passed]
    run = make_run(folder, [result(f"t{n}", resolved=resolved) for n, (resolved, _) in enumerate(cases)])
    for n, (_, events) in enumerate(cases):
        logs.finished(run, f"t{n}", [*logs.opening(), *events], patch=logs.PATCH.replace("a + b", str(n)))
    return run


def fails(output, command="make", exit_code=1):
    return logs.step(command, f"{output}\n[Exit code {exit_code}.]", exit_code=exit_code)


def errors(run):
    return [(each.text, each.count) for each in Report.of(run).shared if each.kind == "error"]


# Two spellings of one error, then another error.
@pytest.mark.parametrize(
    "lines",
    [
        (
            "bash: line 3: jq: command not found",
            "/bin/bash: jq: command not found",
            "bash: go: command not found",
        ),
        (
            "error[E0425]: cannot find value `n` in src/a.rs:3:9",
            "\x1b[31merror[E0425]\x1b[0m: cannot find value `n` in lib/deep/b.rs:140:2",
            "error[E0433]: cannot find value `n` in src/a.rs:3:9",
        ),
        (
            "panic: runtime error: index out of range [5] with length 3 [pc=0x4a1f2c]",
            "panic: runtime error: index out of range [-1] with length 120 [pc=0xdeadbeef]",
            "panic: runtime error: integer divide by zero",
        ),
        (
            "a.ts(3,7): error TS2304: Cannot find name 'x'.",
            "src/b.ts(90,1): error TS2304: Cannot find name 'x'.",
            "a.ts(3,7): error TS2304: Cannot find name 'y'.",
        ),
        (
            "E   OSError: job 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab lost /tmp/tmpab_x9q/f",
            "OSError: job 00000000-1111-4222-8333-abcdefabcdef lost /var/x",
            "KeyError: 'job'",
        ),
        (
            "psql: connection to 10.0.0.7, port 5432 failed: Connection refused",
            "psql: connection to 172.17.0.12, port 6543 failed: Connection refused",
            "psql: connection to 10.0.0.7, port 5432 failed: timeout expired",
        ),
        ("Speicherzugriffsfehler bei 12", "Speicherzugriffsfehler bei 977", "Keine Berechtigung"),
        ("找不到文件 /a/b.txt", "找不到文件 /c/d.txt", "权限不够"),
    ],
)
def test_lines_that_differ_in_numbers_paths_and_ids_are_one_error(tmp_path, lines):
    run = run_of(
        tmp_path, [fails(f"building 3 of 4\n{line}\nmake: *** [Makefile:2: all] Error 1") for line in lines]
    )
    assert errors(run) == [(" ".join(lines[0].split()), 2)]


def test_what_passing_rollouts_share_as_often_does_not_drown_a_rarer_cause(tmp_path):
    noise = [event for name in "abcdefghijklmnop" for event in fails(f"fatal: no {name}")]
    cause = fails("x\n" * 9000 + "ImportError: no yaml\n=== 1 failed, 3 passed in 0.1s ===")
    run = run_of(tmp_path, [noise + cause] * 3 + [noise] * 9, [noise] * 11 + [[]])
    assert errors(run) == [("ImportError: no yaml", 3)]


def test_an_error_behind_a_pipe_or_in_another_agents_tool_counts_and_a_file_that_is_shown_does_not(tmp_path):
    other = [
        Reply(calls=[ToolCall("c", "Bash", {"command": "cargo b"})]),
        Result("c", "Bash", "error: no linker"),
    ]
    shown = logs.step("cd /testbed && cat NEWS | head", "Error: this was fixed in 1.2")
    run = run_of(tmp_path, [shown + logs.step("cargo b 2>&1 | tail", "error: no linker"), shown + other])
    assert errors(run) == [("error: no linker", 2)]


def test_lines_and_tests_that_always_come_together_are_one_group(tmp_path):
    run = run_of(tmp_path, [fails("error: E404\nerror: the package left-pad is not in this registry")] * 2)
    run.add_result(
        *(result(name, resolved=False, failing_tests=["test_a", "test_b"]) for name in ("t0", "t1"))
    )
    assert [(each.text, each.count, each.alike) for each in Report.of(run).shared] == [
        ("error: the package left-pad is not in this registry", 2, 1),
        ("test_a", 2, 1),
    ]


def test_a_group_points_into_a_teams_turn(tmp_path):
    run = run_of(tmp_path, [[], []])
    for name in ("t0", "t1"):
        (turn := RolloutFolder(run.rollout(name, 0).turns_folder / "2-solver")).path.mkdir(parents=True)
        turn.events_file.write_text(logs.as_lines([*logs.step("ls"), *fails("error: no disk")]))
    assert str(Report.of(run).shared[0].places[1]) == "t1.0 2-solver step 2"
    assert (
        "t1.0 2-solver step 2 (unresolved) output: error: no disk"
        in confucius("search", run.path, "disk").stdout
    )


def test_the_error_of_133_and_the_patch_of_88_among_206_failures_are_named(tmp_path):
    missing = fails("bash: pytest: command not found", "pytest -x", 127)
    edit = logs.step("sed -i s/a/b/ calc.py", diff=logs.PATCH)
    run = run_of(tmp_path, [edit + (missing if n < 133 else logs.step("pytest")) for n in range(206)])
    for n in range(118, 206):  # the same change, on other lines
        run.rollout(f"t{n}", 0).patch_file.write_text(logs.PATCH.replace("-7,2 +7,2", f"-{n},2 +{n},2"))
    shown = " ".join(confucius("report", run.path).stdout.split())
    assert "never ran a test 133" in shown
    assert "error 133 of 206 0 of 0 t0.0 step 2 bash: pytest: command not found" in shown
    assert "patch 88 of 206 0 of 0 t118.0 step 1 calc.py: +return a + b" in shown


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "ran"),
    [
        ("pytest | tail", "sh: 1: pytest: not found", 0, False),
        ("pytest", "bash: pytest: Befehl nicht gefunden", 127, False),
        ("python -m pytest -q", "/usr/bin/python: No module named pytest", 1, False),
        ("python repro.py", "python: can't open file '/testbed/repro.py': [Errno 2] No such file", 2, False),
        ("npm test", 'npm error Missing script: "test"', 1, False),
        ("make check", "make: *** No rule to make target 'check'.  Stop.", 2, False),
        ("./run_tests.sh", "bash: ./run_tests.sh: Permission denied", 126, False),
        ("pytest || python -m unittest", "bash: pytest: command not found\nRan 2 tests", 0, True),
        ("pytest; jq .", "1 passed\nbash: jq: command not found", 127, True),
        ("python -m pytest", "E   ModuleNotFoundError: No module named 'yaml'", 2, True),
    ],
)
def test_a_runner_that_did_not_start_ran_no_test(command, output, exit_code, ran):
    assert runs_tests(command, Result("c", "bash", output, exit_code=exit_code)) == ran


def test_a_search_gives_each_rollouts_first_step_and_reads_running_ones_too(tmp_path):
    quoted = logs.step('echo "Größe" > a.b')
    run = run_of(tmp_path, [logs.step("ls") + quoted * 2], [logs.step("ls", "x" * 999 + "größe\x07 axb")])
    logs.running(run, "live", [*logs.opening(), Reply(reasoning="The Größe is wrong.")])

    def found(*arguments):
        rows = map(json.loads, confucius("search", run.path, "--json", *arguments).stdout.splitlines())
        return [(row["rollout"], row["outcome"], row["step"], row["part"], row["steps"]) for row in rows]

    call = ("t0.0", "unresolved", 2, "call", 2)
    assert found("größe") == [
        ("live.0", "unfinished", 1, "reasoning", 1),
        call,
        ("t1.0", "resolved", 1, "output", 1),
    ]
    assert found('"Größe"') == found("a.b") == found("--regex", r"^echo \S+ >") == [call]
    shown = confucius("search", run.path, "axb").stdout
    assert "größe\\x07 axb" in shown and len(shown) < 300 and "Found in 1 of 3 rollouts: 1 resolved." in shown
    assert confucius("search", run.path, "absent").returncode == 1
    assert "no regular expression" in confucius("search", run.path, "--regex", "(").stderr
