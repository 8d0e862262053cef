import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import typer

from confucius.cli import app as commands
from confucius.cli.options import SettingFlags, with_settings
from confucius.errors import InfrastructureError, SetupError
from confucius.settings import Settings
from tests.support.runs import CHECKOUT, confucius


@pytest.fixture
def only_command(monkeypatch):
    app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
    monkeypatch.setattr(commands, "app_for", lambda _: app)
    return app.command()


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "confucius.cli", "--help"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "report" in done.stdout and "typer" in loaded
    assert not loaded & {"rich", "docker", "anthropic", "openai", "boto3", "pyarrow", "swebench"}


@pytest.mark.parametrize(("error", "status"), [(SetupError, 1), (InfrastructureError, 75)])
def test_a_failure_is_one_harmless_line_and_a_status(only_command, error, status):
    @only_command
    def fail():
        raise error("bad \x1b[2J row.\nFix it.")

    done = confucius()
    assert (done.returncode, done.stderr) == (status, "confucius: bad \\x1b[2J row. Fix it.\n")


def test_settings_come_from_a_file_then_variables_then_flags(only_command, tmp_path, monkeypatch):
    seen = []

    @only_command
    @with_settings()
    def show(flags: SettingFlags):
        seen.append(flags.load())

    (tmp_path / "config.toml").write_text("max_steps = 1\nmax_cost = 1\ntimeout = 1\n")
    monkeypatch.setenv("CONFUCIUS_MAX_COST", "2")
    monkeypatch.setenv("CONFUCIUS_TIMEOUT", "2")
    confucius("--config", tmp_path / "config.toml", "--timeout", "3", "--no-cache", "--tools", "bash")
    confucius("--bundle", tmp_path)
    assert seen[0] == Settings(max_steps=1, max_cost=2, timeout=3, cache=False, tools=["bash"])
    assert seen[1].max_steps == 1
    assert "--max-steps: max_steps cannot be 'many'" in confucius("--max-steps", "many").stderr
    assert "no config file" in confucius("--config", tmp_path / "none.toml").stderr
    shown = confucius("--help").stdout
    assert all(f"--{each.name.replace('_', '-')}" in shown for each in fields(Settings) if each.name != "out")


def test_a_full_disk_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("confucius.cli.app.app_for", lambda *_, **__: Path("/dev/full").write_text("text"))
    done = confucius("report", tmp_path)
    assert done.returncode == 1
    assert done.stderr == "confucius: No space left on device. Free some space, then repeat the command.\n"
