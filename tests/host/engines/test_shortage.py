"""A kill at a box's own memory limit, told from one by a shortage around it.

scripts/test_cgroup2.sh runs this on every engine. The boxes need cgroups of their own.
"""

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Limits
from tests.support.boxes import engine
from tests.support.shortage import HOG, small_machine

pytestmark = pytest.mark.container

MB = 1 << 20
FITS, TOO_LARGE = Limits(memory=64 * MB), Limits(memory=1000 * MB)
FIRST_HOGS = ["sh", "-c", "read -r _; echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero"]


@pytest.fixture
def machine(monkeypatch, bare_image):
    assert "memory" not in engine().unenforced(bare_image)
    with small_machine(monkeypatch, 200 * MB):
        yield


def short():
    return pytest.raises(InfrastructureError, match="ran short of memory")


def test_a_box_cannot_pass_its_own_doing_off_as_a_shortage(machine, bare_image):
    with engine().box(bare_image, limits=FITS) as box:
        assert box.exec("kill -9 $$").exit_code == 137
        assert not box.state().oom_killed
        assert box.exec(HOG).exit_code == 137
        box.exec(f"for n in 1 2 3 4 5 6 7 8; do {HOG} & done; wait")
        assert box.state().oom_killed


def test_a_shortage_spoils_only_the_box_that_lost_a_process(machine, bare_image):
    with engine().box(bare_image, limits=TOO_LARGE) as bystander:
        with short(), engine().box(bare_image, limits=TOO_LARGE) as box:
            with short():
                box.exec(f"{HOG}; true")
            assert not box.state().oom_killed
            raise SetupError("what the caller made of it")
        assert bystander.exec("true").exit_code == 0


@pytest.mark.release
def test_the_kill_that_ends_a_box_and_its_cgroup_is_told_apart_too(machine, bare_image):
    with engine().box(bare_image, FIRST_HOGS, limits=FITS) as box:
        box.stream.write(b"\n")
        assert (box.wait(), box.state().oom_killed) == (137, True)
    with short(), engine().box(bare_image, FIRST_HOGS, limits=TOO_LARGE) as box:
        box.stream.write(b"\n")
        assert (box.wait(), box.state().oom_killed) == (137, False)
        ended = True
    assert ended


@pytest.mark.release
def test_a_full_cache_is_not_a_limit_met(machine, bare_image):
    """The box has touched its limit, with files that the kernel could drop, before the machine runs short."""
    with short(), engine().box(bare_image, limits=Limits(memory=150 * MB)) as box:
        box.exec("for n in $(seq 20); do dd if=/dev/zero of=/$n bs=1M count=10 conv=fsync; done")
        with engine().box(bare_image, limits=TOO_LARGE) as neighbour:
            neighbour.exec("for n in 1 2; do dd if=/dev/zero of=/dev/shm/$n bs=1M count=30; done")
            box.exec(HOG)
