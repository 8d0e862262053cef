import inspect
import os
import re
import shlex
import subprocess

import pytest
import typer.main

from confucius.cli.app import COMMANDS, app_for
from confucius.cli.help import EXAMPLES
from confucius.settings import Settings
from tests.cli.installed import COMMAND, installed

BUILT = typer.main.get_command(app_for(COMMANDS)).commands


def test_help_leads_with_examples_and_groups_the_flags():
    shown = installed("run", "--help")
    sections = dict(re.findall(r"^(\S[^\n]*):\n((?: .*\n)+)", shown, re.M))
    assert next(iter(sections)) == "Examples" and "--shard" in sections["Which tasks"]
    assert list(sections)[1:4] == ["Arguments", "Options", "Common options"]
    assert re.findall(r"^  (--\S+)", sections["Common options"], re.M)[:3] == [
        "--model",
        "--base-url",
        "--only",
    ]
    assert max(len(re.findall(r"^  --", text, re.M)) for text in sections.values()) <= 16


@pytest.mark.parametrize("name", BUILT)
def test_each_flag_explains_itself_and_each_example_can_be_parsed(name):
    command = BUILT[name]
    assert [each.name for each in command.params if len((each.help or "").split()) < 3] == []
    for line in inspect.cleandoc(command.help.partition(EXAMPLES)[2]).splitlines():
        program, called, *arguments = shlex.split(line)
        assert program == "confucius"
        BUILT[called].make_context(called, arguments)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("team-worker", "base_url bundle bus ca_file out retries stall_timeout"),
        ("resume", "base_url bundle ca_file prices retries stall_timeout"),
        ("check", "bundle out repo timeout"),
        ("run", " ".join(vars(Settings()))),
    ],
)
def test_a_command_takes_the_settings_that_it_uses(name, settings):
    assert {each.name for each in BUILT[name].params} & vars(Settings()).keys() == set(settings.split())


def test_a_team_worker_takes_an_engine(tmp_path):
    assert "Use one of: docker" in installed("team-worker", "--out", tmp_path, "--engine=none", status=1)


@pytest.mark.slow
def test_bash_completes_commands_and_flags():
    script = """
        eval "$(confucius --show-completion)"
        function=$(complete -p confucius | sed -E 's/.*-F ([^ ]+).*/\\1/')
        COMP_WORDS=(confucius sol) COMP_CWORD=1; $function confucius; echo "${COMPREPLY[@]}"
        COMP_WORDS=(confucius run verified --sh) COMP_CWORD=3; $function confucius; echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=os.environ | path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["solve", "--shard"], done.stderr
