"""How machines take turns to fill Apptainer's cache. It needs no Apptainer."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.host.engines import disk
from confucius.host.engines.apptainer import cache


@pytest.fixture(autouse=True)
def shared(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFUCIUS_IMAGE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("CONFUCIUS_LOCAL_DISK", str(tmp_path / "one"))
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


def is_to_make(key):
    with cache.claim(key) as is_new:
        return is_new


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_work_of_a_killed_process_is_taken_over_and_cleared_away(shared, monkeypatch, is_ours):
    if not is_ours:
        monkeypatch.setattr(cache, "SILENCE", 0.1)
    (shared / ".key.claim").write_text(str(disk.local_folder()) if is_ours else "elsewhere")
    for name in (".key.1.partial", ".other.1.partial"):
        (shared / name).touch()
    assert is_to_make("key")
    assert [each.name for each in shared.iterdir()] == [".other.1.partial"]


def test_a_machine_waits_for_one_that_is_slow_but_alive(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SILENCE", 0.7)
    with ThreadPoolExecutor() as pool, cache.claim("key"):
        monkeypatch.setenv("CONFUCIUS_LOCAL_DISK", str(tmp_path / "two"))
        second = pool.submit(is_to_make, "key")
        time.sleep(1.3)
        cache.file_of("key").touch()
    assert not second.result() and list(shared.iterdir()) == [cache.file_of("key")]


def test_nodes_with_one_home_keep_their_launches_apart(tmp_path):
    assert disk.node_cache().is_relative_to(tmp_path / "one")
