"""Getting images on every engine: from a real registry on loopback, and from archives."""

import io
import os
import shutil
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.errors import InfrastructureError, SetupError
from tests.support import archives, images
from tests.support.boxes import engine
from tests.support.registry import push, real_registry, registry

pytestmark = [pytest.mark.container, pytest.mark.every_engine]


def layer(text="", owner=0):
    """A shell, and a file `/mark` that holds `text`."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name in ("sh", "env", "cat"):
            tar.add(os.path.realpath(shutil.which("busybox")), f"bin/{name}")
        mark = tarfile.TarInfo("mark")
        mark.size, mark.uid = len(text), owner
        tar.addfile(mark, io.BytesIO(text.encode()))
    return data.getvalue()


def said_by(image, script):
    with engine().box(image) as box:
        return box.exec(script).output


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with real_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


def test_a_pulled_image_keeps_its_variables_and_its_folder(address):
    settings = {"Env": ["PATH=/bin", 'ODD=$x "q" `b`, \\n'], "WorkingDir": "/bin"}
    digest, name = push(address, "team/task", layer(), settings), f"{address}/team/task"
    assert [engine().pull(name), engine().pull(f"{name}:latest")] == [True, False]
    assert said_by(name, 'echo "$PWD $PATH"; cat <<END\n$ODD\nEND') == '/bin /bin\n$x "q" `b`, \\n\n'
    assert engine().required(name).digest == f"{name}@{digest}"
    engine().drop(name)
    assert not engine().present(name)


def test_an_image_from_a_mirror_has_its_own_name(address):
    name = f"confucius-test/{uuid.uuid4().hex}"
    push(address, f"hub/{name}", layer("mirrored"))
    with ThreadPoolExecutor(3) as pool:
        assert any(list(pool.map(lambda _: engine().pull(name, f"http://{address}/hub"), range(3))))
    assert said_by(name, "cat /mark") == "mirrored"
    assert not engine().present(f"{address}/hub/{name}")
    engine().drop(name)
    assert not engine().present(name)


def test_an_unknown_image_is_the_users_to_fix(address):
    with pytest.raises(SetupError, match="Check the name"):
        engine().pull(f"{address}/absent")


def test_a_rate_limit_is_known_for_one():
    with registry(login=False) as (address, _), pytest.raises(InfrastructureError) as caught:
        engine().pull(f"{address}/busy")
    assert caught.value.code == "throttled"


def test_a_file_with_a_very_large_owner_is_pulled_or_gets_its_fix(address):
    """As in SWE-bench's images of Matplotlib."""
    push(address, "owned", layer("whole", owner=197609))
    if engine().name == "apptainer" or "rootless" not in engine().describe():
        engine().pull(name := f"{address}/owned")
        assert said_by(name, "cat /mark") == "whole"
        engine().drop(name)
    else:
        with pytest.raises(SetupError, match=r"197609.*/etc/subuid.*--engine apptainer"):
            engine().pull(f"{address}/owned")


@pytest.mark.release
def test_an_untidy_image_of_many_layers_is_whole(tmp_path):
    counted = [archives.layer_of(("count", 0o444, n, n, str(n))) for n in range(40)]
    old = [("gone", 0o644, 7, 7, "x"), ("emptied/", 0o555, 7, 7), ("emptied/old", 0o400, 7, 7, "x")]
    new = [(".wh.gone", 0, 0, 0, ""), ("emptied/.wh..wh..opq", 0, 0, 0, ""), ("emptied/new", 0o644, 8, 8, "")]
    later = [archives.layer_of(*entries) for entries in (images.UNTIDY, old, new)]
    engine().pull(
        name := archives.write(tmp_path / "a.tar", layer(), {"User": "1000"}, later=counted + later)
    )
    script = """echo /gon* /emptied/*; cd /var/untidy; cat /count shut/unreadable
        test -u setuid && test -g setgid && test linked -ef home/notes && echo kept"""
    with engine().box(name) as box:
        assert box.exec(script, user="0").output == "/gon* /emptied/new\n39shut\nkept\n"
    engine().drop(name)


def test_archives_that_claim_one_name_stay_apart_and_a_changed_one_is_read_again(tmp_path):
    marks = [uuid.uuid4().hex for _ in range(3)]
    claimed = f"one/name:{marks[0]}"
    names = [
        archives.write(tmp_path / f"a, é:{mark}.tar", layer(mark), {}, claims=claimed) for mark in marks[:2]
    ]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(engine().pull, names)) == [True, True]
    assert [said_by(name, "cat /mark") for name in names] == marks[:2]
    assert not engine().present(claimed)
    old = engine().required(names[0]).id
    archives.write(tmp_path / f"a, é:{marks[0]}.tar", layer(marks[2]), {})
    assert engine().pull(names[0]) and said_by(names[0], "cat /mark") == marks[2]
    for name in (*names, old):
        engine().drop(name)


def test_a_copy_of_an_archive_is_the_same_image_to_a_runs_pins(tmp_path):
    names = [archives.write(tmp_path / name, layer(str(tmp_path)), {}) for name in ("here.tar", "there.tar")]
    for name in names:
        engine().pull(name)
    assert len({engine().required(name).id for name in names}) == 1
    engine().drop(names[0])
    assert said_by(engine().required(names[1]).id, "cat /mark") == str(tmp_path)
    engine().drop(names[1])


def test_a_missing_or_cut_archive_gets_its_fix(tmp_path):
    with pytest.raises(SetupError, match="There is no image"):
        engine().pull(f"docker-archive:{tmp_path}/absent.tar")
    name = archives.write(tmp_path / "cut.tar", layer(), {})
    os.truncate(tmp_path / "cut.tar", 100_000)
    with pytest.raises(SetupError, match=r"not a whole archive.*docker save"):
        engine().pull(name)
