import socket
import threading

import pytest

from confucius import DockerSidecarManager
from confucius.errors import InfrastructureError
from confucius.host.engines import Limits
from confucius.host.rollout.spec import RolloutSpec
from confucius.settings import Settings
from tests.cli.batches import wait_until
from tests.support import images
from tests.support.boxes import engine, find, reap
from tests.support.tasks import FIX_PATCH, diff

pytestmark = pytest.mark.container


@pytest.fixture
def spec(bundle, buggy_image, tmp_path):
    # The rollout itself has the network. Its sidecars must not.
    labels = {"confucius.test": str(tmp_path)}
    spec = RolloutSpec(
        engine(), buggy_image, "", Settings(), bundle, tmp_path, limits=Limits(network=True), labels=labels
    )
    yield spec
    assert not find(labels)


def codes(answer):
    return [check.exit_code for check in answer.checks]


def test_it_has_no_network_and_its_limits_are_set(spec):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f'python3 -c "import socket; socket.create_connection({server.getsockname()}, 5)"'
        quota = "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu*/cpu.cfs_quota_us 2>/dev/null"
        devices, connection, cpu = (
            DockerSidecarManager(cpus=1.5).run(spec, "", ["ls /sys/class/net", reach, quota]).checks
        )
    assert "lo" in devices.output.split() and "eth" not in devices.output
    assert "Connection refused" in connection.output
    assert "150000" in cpu.output


def test_it_is_stopped_at_its_memory_limit(spec):
    take = "python3 -c \"data = b'x' * ({} << 20); print(len(data))\""
    small, large = DockerSidecarManager(memory=0.25).run(spec, "", [take.format(50), take.format(600)]).checks
    assert small.passed and not large.passed
    assert "memory" in large.output and str(600 << 20) not in large.output


def test_it_leaves_nothing_for_the_next_attempt(spec):
    litter = "touch /tmp/left /dev/shm/left new.txt && rm -r tests; sleep 987 & cd /"
    first = DockerSidecarManager().run(spec, FIX_PATCH, [litter, "sh check.sh", "test -e /tmp/left"])
    assert codes(first) == [0, 0, 0]
    looks = ["sh check.sh", "test -e /tmp/left", "test -e /dev/shm/left", "grep -qs '98[7]' /proc/*/cmdline"]
    second = DockerSidecarManager().run(spec, "", [*looks, 'test -z "$(git status --porcelain)"'])
    assert [check.passed for check in second.checks] == [False, False, False, False, True]


def test_what_a_candidate_does_wrong_is_no_fault(spec):
    sidecars = DockerSidecarManager()
    assert sidecars.run(spec, diff("calc.py", "new\n", "never there\n"), ["true"]).reason == "does_not_apply"
    spec = RolloutSpec(**{**vars(spec), "settings": Settings(command_timeout=3)})
    answer = sidecars.run(spec, "", ["sleep 600", "exit 3", "kill 1; sleep 600", "true"])
    assert (answer.status, codes(answer)[:3]) == ("finished", [None, 3, None])


def test_a_sidecar_that_is_removed_from_outside_is_a_fault(spec):
    def remove():
        (name,) = wait_until(lambda: find(spec.labels))
        box = images.engine().containers.get(name)
        wait_until(
            lambda: box.reload() or (box.status == "running" and not box.exec_run("ls /tmp/on").exit_code)
        )
        reap(spec.labels)

    DockerSidecarManager().run(spec, "", ["true"])  # so that the image is sealed by now
    (thread := threading.Thread(target=remove)).start()
    with pytest.raises(InfrastructureError):
        DockerSidecarManager().run(spec, "", ["touch /tmp/on; sleep 200"])
    thread.join()
