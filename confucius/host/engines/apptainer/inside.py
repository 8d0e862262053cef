"""What has to be done within a box's namespaces. It runs as a script, with the standard library alone.

    inside.py FOLDER keep LIFELINE COMMAND...    mount the box's files, then run Apptainer until it ends
    inside.py FOLDER exec COMMAND...             run a command in the box, as the JSON in $REQUEST says
    inside.py FOLDER visit|terminal COMMAND...   the same for a person, through pipes or a terminal
    inside.py FOLDER put PATH MODE               write stdin to a file of the box
    inside.py FOLDER get PATH LIMIT              print a file of the box
    inside.py FOLDER recover PATH LIMIT          the same once the box has stopped
    inside.py FOLDER alone COMMAND...            with no box, run a command that may restore files' owners
    inside.py FOLDER unpack PATH                 unpack the tar archive on stdin in a folder of the box
    inside.py FOLDER pack PATH                   print a file or a folder of the box as a tar archive

A failure of its own is a line on stderr.
"""

import ctypes
import fcntl
import json
import os
import select
import signal
import stat
import struct
import sys
import termios
import tty
import warnings  # noqa: F401  os.execvpe imports it, which it cannot do once the root has changed
from contextlib import suppress
from typing import Any, NoReturn

# Docker's default capabilities, less MKNOD. Without SYS_ADMIN, a read-only mount stays so.
CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_CHROOT": 18,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}
NO_FILE = 3  # the exit status of `get`
_FAILED = 125
_READ_ONLY, _REMOUNT, _BIND, _PLAIN = 1, 32, 4096, 2 | 4 | 8  # plain: no setuid, devices or programs
_SET_DUMPABLE, _SET_SECCOMP, _DROP_CAPABILITY, _NO_NEW_PRIVILEGES = 4, 22, 24, 38
_SET_INTERFACE_FLAGS = 0x8914
_KEYCTL = {"x86_64": 250, "aarch64": 219}
# By the kernel's number for each kind of program: setgroups, then each chown and where its two ids begin.
_OWNER_CALLS = {
    0xC000003E: (116, {92: 1, 93: 1, 94: 1, 260: 2}),  # x86-64
    0x40000003: (206, {198: 1, 207: 1, 212: 1, 298: 2}),  # i386
    0xC00000B7: (159, {55: 1, 54: 2}),  # Arm
}
_APT_SETTING = "/etc/apt/apt.conf.d/zz-one-user"
_libc = ctypes.CDLL(None, use_errno=True)


def main(folder: str, action: str, *arguments: str) -> int:
    os.chdir(folder)
    os.umask(0o022)
    if action == "alone":
        _excuse_other_owners()
        _become(arguments, os.environ)
    # The session's keyring holds Kerberos tickets on many clusters. This joins an empty one.
    _libc.syscall(_KEYCTL.get(os.uname().machine, -1), 1, None)
    with open("box.json", "rb") as file:
        box = json.load(file)
    if action == "keep":
        return keep(box, int(arguments[0]), arguments[1:])
    if action in ("pack", "unpack"):
        return (pack if action == "pack" else unpack)(box, arguments[0])
    if action == "recover":
        _mount("overlay", "root", _READ_ONLY, f"userxattr,lowerdir=upper:{_layers(box)}")
        os.chroot("root")
        os.chdir("/")
    else:
        join(box)
    if action == "put":
        return put(arguments[0], int(arguments[1]))
    if action in ("get", "recover"):
        return get(arguments[0], int(arguments[1]))
    if action == "exec":
        return execute(box, json.loads(os.environ["REQUEST"]), arguments)
    return visit(box, arguments, action == "terminal")


def keep(box: dict[str, Any], lifeline: int, command: tuple[str, ...]) -> int:
    """As the first process of a namespace around Apptainer's. When it ends, so does every process and mount."""
    # Apptainer's own overlay lacks userxattr, and then no folder that came with the image can be removed.
    _mount("overlay", "root", 0, f"userxattr,lowerdir={_layers(box)},upperdir=upper,workdir=work")
    if not (child := os.fork()):
        volumes = {target: os.open(source, os.O_RDONLY) for target, source in box["volumes"].items()}
        os.chroot("root")  # so that a link in the image leads nowhere else
        for target, volume in volumes.items():
            if os.path.isdir(target) and not os.listdir(volume):  # as in Docker, it starts as the image's
                os.fchdir(volume)
                _copy_here(target)
        os.chdir("/")
        _make_mount_points(box)
        if os.path.isdir(os.path.dirname(_APT_SETTING)) and not os.path.lexists(_APT_SETTING):
            with open(_APT_SETTING, "x") as file:
                file.write('APT::Sandbox::User "root";\n')
        os._exit(0)
    if _status(child):
        return _FAILED
    if box["network"]:
        _mount("tmpfs", "/sys/fs/cgroup", _READ_ONLY)
        _libc.mount(None, b"/sys", None, _REMOUNT | _BIND | _READ_ONLY | _PLAIN, None)
    else:
        _libc.mount(b"sysfs", b"/sys", b"sysfs", _READ_ONLY | _PLAIN, None)
        fcntl.ioctl(
            _libc.socket(2, 2 | os.O_CLOEXEC, 0), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1)
        )
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    if not (child := os.fork()):
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        _excuse_other_owners()
        _become(command, os.environ)
    while lifeline not in _readable(lifeline, woken):
        os.read(woken, 100)
        if (ended := os.waitpid(child, os.WNOHANG))[0]:
            with open("exit", "w") as file:
                file.write(str(_code(ended[1])))
            break
    return 0


def join(box: dict[str, Any]) -> None:
    """Moves this process into the box, with no more rights than the box's own have."""
    if not os.path.exists(f"/proc/{box['first'][0]}/root/"):
        raise OSError("the container is not running")
    process = os.open(f"/proc/{box['first'][0]}", os.O_PATH)
    with open(os.open("stat", os.O_RDONLY, dir_fd=process), "rb") as file:
        if int(file.read().rpartition(b")")[2].split()[19]) != box["first"][1]:
            raise OSError("the container is not running")
    os.sched_setaffinity(0, os.sched_getaffinity(box["first"][0]))
    kinds = ("user", "ipc", "uts", *(() if box["network"] else ("net",)), "pid", "mnt")
    spaces = [os.open(f"ns/{kind}", os.O_RDONLY, dir_fd=process) for kind in kinds]
    root = os.open("root", os.O_PATH, dir_fd=process)
    for space in spaces:
        _check(_libc.setns(space, 0), "entering the container")
    os.fchdir(root)
    os.chroot(".")
    for descriptor in (process, root, *spaces):
        os.close(descriptor)
    if box["most_processes"]:
        _libc.setrlimit(6, struct.pack("2Q", *[box["most_processes"]] * 2))  # RLIMIT_NPROC
    _libc.prctl(_SET_DUMPABLE, 0, 0, 0, 0)
    _libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    for number in set(range(64)) - set(CAPABILITIES.values()):
        _libc.prctl(_DROP_CAPABILITY, number, 0, 0, 0)
    _excuse_other_owners()


def put(path: str, mode: int) -> int:
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(sys.stdin.buffer.read())
        os.fchmod(file.fileno(), mode)
    return 0


def get(path: str, limit: int) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return NO_FILE
    if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode) or status.st_size > limit:
        return NO_FILE
    with open(descriptor, "rb") as file:
        sys.stdout.buffer.write(file.read(limit))
    return 0


def _tarfile_in(box: dict[str, Any]) -> Any:
    import tarfile  # before the root changes

    vars(tarfile).update(pwd=None, grp=None)  # to look a name up would load the box's libraries
    join(box)
    return tarfile


def unpack(box: dict[str, Any], path: str) -> int:
    with _tarfile_in(box).open(fileobj=sys.stdin.buffer, mode="r|") as tar:
        tar.extraction_filter = lambda entry, _: entry
        for entry in tar:
            target = os.path.join(path, entry.name)
            if os.path.islink(target) or os.path.isfile(target):
                os.unlink(target)
            tar.extract(entry, path, numeric_owner=True)
    return 0


def pack(box: dict[str, Any], path: str) -> int:
    tarfile = _tarfile_in(box)
    waiting = [(path, "top")] if os.path.lexists(path) else []
    if waiting:
        tar = tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT)
        for source, name in waiting:  # which grows
            with suppress(OSError):  # a job may have removed it. One that shrinks it spoils the archive
                tar.add(source, name, recursive=False)
                if not os.path.islink(source):
                    waiting += [(f"{source}/{each}", f"{name}/{each}") for each in sorted(os.listdir(source))]
        tar.close()
    return 0


def execute(box: dict[str, Any], request: dict[str, Any], command: tuple[str, ...]) -> int:
    """SIGTERM kills the command's process group."""
    os.chdir(request["workdir"] or box["workdir"])
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
    if not (child := os.fork()):
        os.setsid()
        os.dup2(1, 2)
        _become(command, box["environment"] | request["environment"])
    if signal.sigwait({signal.SIGTERM, signal.SIGCHLD}) == signal.SIGTERM:
        os.kill(child, signal.SIGKILL)
        _libc.kill(-child, signal.SIGKILL)
        _status(child)
        raise OSError("it was stopped from outside")
    return _status(child)


def visit(box: dict[str, Any], command: tuple[str, ...], terminal: bool) -> int:
    """The person's own terminal stays outside, where the model's commands cannot type into it."""
    os.chdir(box["workdir"])
    if terminal:
        near, far = os.openpty()
        streams, routes = (far, far, far), {0: near, near: 1}

        def resize(*_: object) -> None:
            fcntl.ioctl(near, termios.TIOCSWINSZ, fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))

        resize()
        signal.signal(signal.SIGWINCH, resize)
        box["environment"]["TERM"] = os.environ.get("TERM", "xterm")
    else:
        typed, output, errors = os.pipe(), os.pipe(), os.pipe()
        streams, routes = (typed[0], output[1], errors[1]), {0: typed[1], output[0]: 1, errors[0]: 2}
    if not (child := os.fork()):
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        _become(command, box["environment"])
    for stream in set(streams):
        os.close(stream)
    if not terminal:
        return _relay(routes, child)
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        return _relay(routes, child)
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _relay(routes: dict[int, int], child: int) -> int:
    """Copies from each key to its value until `child` has ended, and returns its exit status."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    entry, unsent = routes[0], b""
    os.set_blocking(entry, False)  # or a command that prints before it reads would wait for us for ever
    while routes.keys() - {0}:
        ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        sources = [source for source in routes if source or not (unsent or ended)]
        readable, writable, _ = select.select(sources, [entry] if unsent else [], [], 0.2)
        if ended and not readable:
            break  # a background job has kept the output open
        if writable:
            try:
                unsent = unsent[os.write(entry, unsent) :]
            except OSError:
                unsent = b""
        for source in readable:
            try:
                data = os.read(source, 4096)
            except OSError:  # how a terminal ends
                data = b""
            if not data:
                del routes[source]
                if not source and entry not in routes:
                    os.close(entry)
            elif source:
                os.write(routes[source], data)
            else:
                unsent = data
    return _status(child)


def _excuse_other_owners() -> None:
    """A box has no id but root's. From now on, giving a file to another succeeds and does nothing.

    So does setting the groups. dpkg, tar, useradd and su would all stop there. Becoming another user still fails.
    """

    def step(code: int, value: int, skip_if_equal: int = 0, skip_otherwise: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_equal, skip_otherwise, value)

    def when(value: int, steps: list[bytes]) -> list[bytes]:
        return [step(compare, value, 0, len(steps)), *steps]

    def unless_root(argument: int) -> list[bytes]:  # or -1, which leaves the id as it is
        return [step(load, 16 + 8 * argument), step(compare, 0, 2), step(compare, 0xFFFFFFFF, 1), succeed]

    load, compare, succeed, allow = 0x20, 0x15, step(6, 0x50000), step(6, 0x7FFF0000)
    program = [step(load, 4)]
    for kind, (setgroups, chowns) in _OWNER_CALLS.items():
        rules = [step(load, 0), *when(setgroups, [succeed])]
        for call, user in chowns.items():
            rules += when(call, [*unless_root(user), *unless_root(user + 1), allow])
        program += when(kind, [*rules, allow])
    code = ctypes.create_string_buffer(b"".join([*program, allow]))
    header = struct.pack("HP", len(program) + 1, ctypes.addressof(code))
    _check(_libc.prctl(_SET_SECCOMP, 2, header, 0, 0), "filtering system calls")


def _layers(box: dict[str, Any]) -> str:
    return ":".join(map(str, range(len(box["image"]["layers"]))))


def _copy_here(folder: str) -> None:
    for name in os.listdir(folder):
        mode = os.lstat(path := f"{folder}/{name}").st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(path), name)
        elif stat.S_ISDIR(mode):
            os.mkdir(name)
            os.chdir(name)
            _copy_here(path)
            os.chdir("..")
        elif stat.S_ISREG(mode):
            with open(path, "rb") as source, open(name, "xb") as copy:
                copy.writelines(iter(lambda: source.read(1 << 20), b""))
                os.fchmod(copy.fileno(), stat.S_IMODE(mode))
    os.chmod(".", stat.S_IMODE(os.stat(folder).st_mode))


def _make_mount_points(box: dict[str, Any]) -> None:
    for target, is_folder in {**box["mount_points"], box["workdir"]: True}.items():
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder and not os.path.isfile(target):
            if os.path.lexists(target):
                os.unlink(target)
            open(target, "x").close()


def _become(command: tuple[str, ...], environment: Any) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_SETMASK, set())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        os.write(2, os.fsencode(f"{command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name = kind.encode()
    _check(_libc.mount(name, target.encode(), name, flags, options.encode()), f"mounting {kind}")


def _check(result: int, doing: str) -> None:
    if result:
        raise OSError(f"{doing}: {os.strerror(ctypes.get_errno())}")


def _readable(*descriptors: int) -> list[int]:
    poll = select.poll()  # `select` takes no descriptor above 1023
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll()]


def _status(child: int) -> int:
    return _code(os.waitpid(child, 0)[1])


def _code(status: int) -> int:
    return code if (code := os.waitstatus_to_exitcode(status)) >= 0 else 128 - code


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except OSError as failure:
        print(failure, file=sys.stderr)
        sys.exit(_FAILED)
