"""A real Fluss that goes away under a team."""

import time
from contextlib import ExitStack, closing

import pytest

from confucius import FlussEventBus
from tests.support.fluss import free_ports, running_fluss
from tests.support.team import RIGHT, Roles, reply

pytestmark = pytest.mark.slow


@pytest.mark.release
def test_a_lost_server_is_a_fault_and_the_team_resumes_on_an_empty_one(tmp_path):
    ports, out, lost = free_ports(3), tmp_path / "out", []
    with closing(FlussEventBus(f"127.0.0.1:{ports[0]}")) as bus, ExitStack() as first:

        def stop(*_):
            first.close()
            lost.append(time.monotonic())
            return reply()

        first.enter_context(running_fluss(tmp_path / "first", ports))
        failed = Roles({"2.architect": stop}).run(out, bus=bus)
        first.close()
        print(f"Failed {time.monotonic() - lost[0]:.0f} s after the server had gone: {failed.detail}")
        assert (failed.status, failed.reason, failed.patch_file) == ("failed", "infrastructure", None)
        assert bus.bootstrap_servers in failed.detail

        with running_fluss(tmp_path / "second", ports):
            outcome = (again := Roles()).run(out, bus=bus)
        assert outcome.reason == "done", outcome.detail
        assert outcome.patch_file.read_text() == RIGHT and next(iter(again.asked)) == "2.architect-2"
