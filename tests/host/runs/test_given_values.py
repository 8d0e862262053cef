"""A value that equals the default still counts as given."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from confucius.cli.options import SettingFlags
from confucius.errors import SetupError
from confucius.host.agents.single import Single
from confucius.host.analysis.ablation import variants
from confucius.host.api.rollouts import checked_settings
from confucius.host.runs.reconcile import refuse_changes, storable
from confucius.host.runs.stored import settings_from
from confucius.host.schedule.job import Attempt, Job
from confucius.host.schedule.options import Options
from confucius.host.schedule.worker import Worker
from confucius.host.store.run import RunFolder
from confucius.host.tasks.loading import task_of_row
from confucius.settings import Settings, load
from tests.support.tasks import own_row

SAMPLES = Path(__file__).parents[2] / "released/samples"
HOUR = {"timeout": 3600}


def limit(settings, own=90.0):
    """The seconds that a rollout gets, in a task whose own limit is `own`."""
    task = replace(task_of_row(own_row("a", "calc:1")), timeout=own)
    worker = Worker(None, Options(), {}, Path("workspace"), None, None, None)
    return worker._spec(
        Job(task, RunFolder(Path("run")).rollout("a", 0), settings, Single(), Attempt())
    ).settings.timeout


def stored(settings):
    return json.loads(json.dumps(storable(settings)))


def test_a_timeout_that_was_given_overrides_the_tasks_own(tmp_path):
    (config := tmp_path / "config.toml").write_text("timeout = 3600")
    usual, variant = variants(None, ["usual", "hour timeout=3600"], Settings(), Options())
    given = [load(config), load(environ={"CONFUCIUS_TIMEOUT": "3600"}), load(flags={"timeout": "3600"})]
    assert [limit(each) for each in (*given, checked_settings(HOUR), variant.settings)] == [3600] * 5
    assert [limit(each) for each in (load(), checked_settings({}), usual.settings)] == [90] * 3
    assert limit(load(), own=0.0) == 3600


@pytest.mark.parametrize(("flags", "seconds"), [({}, 90), (HOUR, 3600)])
def test_it_stays_so_in_a_stored_run_and_on_another_machine(flags, seconds):
    settings = load(flags=flags)
    assert limit(settings_from(stored(settings), {})) == seconds
    assert limit(pickle.loads(pickle.dumps(settings))) == seconds
    assert limit(load(environ=settings.as_environment())) == seconds


def test_a_run_is_not_resumed_with_the_other_meaning():
    with pytest.raises(SetupError, match="timeout_given was False"):
        refuse_changes("run", stored(load()), storable(load(flags=HOUR)), "")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("flags", [{}, HOUR])
def test_an_older_run_meant_the_tasks_own_and_accepts_either_command(release, flags):
    before = RunFolder.open(SAMPLES / release / "run").info().settings
    assert limit(settings_from(before, {})) == 90
    refuse_changes("run", before, storable(settings_from(before, load(flags=flags).changed())), "")


def test_a_config_file_can_take_a_fork_back_to_a_default(tmp_path):
    (config := tmp_path / "config.toml").write_text(f"max_steps = {Settings.max_steps}")
    changes = SettingFlags(config, {}).given()
    assert settings_from(stored(Settings(max_steps=5)), changes).max_steps == Settings.max_steps
