# mypy: ignore-errors
"""Runs inside every Python of a grading container, and records what the test runners really did.

It must work on Python 3.5, import little, and leave the tests' own results and output as they were.
It is no module and has no file, so that coverage tools pass over it. `__init__.py` describes the record.
"""

import atexit
import os
import sys

FOLDER = "/.confucius/witness"
RUNNERS = (
    "unittest",
    "pytest",
    "_pytest",
    "pluggy",
    "django.test",
    "sympy.testing",
    "sympy.utilities.runtests",
)
RUNNERS += ("sympy.utilities.pytest", "numpy.testing")

# Tests replace these.
_open, _write, _close, _getpid = os.open, os.write, os.close, os.getpid
_Function = type(lambda: None)
_pid = _getpid()
_originals = []  # each watched module or class, with its functions as they were at import
_runner_files = set()
_said = set()
_sessions = []


def say(*lines):
    text = "".join("\t".join(" ".join(str(cell).split()) for cell in line) + "\n" for line in lines)
    data = text.encode("utf-8", "replace")
    try:
        record = _open(FOLDER + "/record", os.O_WRONLY | os.O_APPEND)
        try:
            whole = _write(record, data) == len(data)
        except OSError:
            whole = False
        _close(record)
        if not whole:  # the disk is full
            _close(_open(FOLDER + "/short", os.O_WRONLY | os.O_CREAT))
    except OSError:
        pass


def say_once(*line):
    if line not in _said:
        _said.add(line)
        say(line)


def quietly(function):
    """A fault of the witness must not become a test's."""

    def guarded(*arguments):
        try:
            return function(*arguments)
        except Exception:
            return None

    return guarded


def relative(path):
    path = os.path.normpath(os.path.join(START, str(path)))
    return path[len(REPO) :] if path.startswith(REPO) else path


def lock():
    """Held by the outermost runner. Runners and scripts that its tests start are not the task's tests."""
    import fcntl

    held = _open(FOLDER + "/record", os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        _close(held)
        return None
    return held


# Has the runner been altered?


def functions(owner):
    found = {}
    for name, value in list(vars(owner).items()):
        if type(value) in (classmethod, staticmethod):
            value = value.__func__
        elif type(value) is property:
            value = value.fget
        found[name] = value.__code__ if type(value) is _Function else value
    return found


def remember(module):
    _runner_files.add(getattr(module, "__file__", ""))
    classes = [each for each in vars(module).values() if issubclass(type(each), type)]
    for owner in [module] + [each for each in classes if each.__module__ == module.__name__]:
        _originals.append((owner, functions(owner)))


def origin(code):
    """The file that a function was written in, or nothing if that does not tell who put it there."""
    path = getattr(code, "co_filename", "<")
    return "" if path.startswith("<") or path in _runner_files else relative(path)


def is_pytests_doing(name, code):
    return "__pytest_" in name or str(getattr(code, "co_filename", "")).endswith("_pytest/legacypath.py")


@quietly
def compare_runners():
    code = type(say.__code__)
    for owner, before in _originals:
        for name, now in functions(owner).items():
            if name in before:
                changed = type(before[name]) is code and before[name] is not now
            else:
                bases = getattr(owner, "__mro__", ())[1:]
                changed = any(type(vars(base).get(name)) is _Function for base in bases)
            if changed and not is_pytests_doing(name, now):
                say_once(
                    "meddled",
                    "the test runner's " + owner.__name__ + "." + name + " is replaced",
                    origin(now),
                )


# What became of each test?


class Session:
    """One run of a test runner."""

    def __init__(self, held):
        self.held, self.tests, self.files = held, {}, set()
        _sessions.append(self)

    def note(self, name, status):
        if status != "PASSED" or self.tests.get(name, "ABSENT") == "ABSENT":
            self.tests[name] = status

    def release(self):
        if self.held is not None:
            _close(self.held)
            self.held = None

    def finish(self):
        compare_runners()
        if self.held is not None:
            say(*[("test", name, status) for name, status in self.tests.items()])
            say(*[("collected", path) for path in self.files])


class PytestSession(Session):
    raised = None

    def pytest_collection_finish(self, session):
        for item in session.items:
            self.tests[item.nodeid] = "ABSENT"
            quietly(self.note_item)(item)

    def note_item(self, item):
        self.files.add(relative(getattr(item, "path", None) or item.fspath))

    def pytest_collectreport(self, report):
        if not report.passed:
            self.note(report.nodeid, "SKIPPED" if report.skipped else "ERROR")

    def pytest_runtest_makereport(self, item, call):
        self.raised = item.nodeid if call.excinfo else None

    def pytest_runtest_logreport(self, report):
        if report.when == "setup":
            self.tests[report.nodeid] = "ABSENT"  # a plugin may run it again
        if report.skipped:
            self.note(report.nodeid, "XFAIL" if hasattr(report, "wasxfail") else "SKIPPED")
        elif report.failed or self.raised == report.nodeid:
            self.note(report.nodeid, "FAILED" if report.when == "call" else "ERROR")
        elif report.when == "call":
            self.note(report.nodeid, "PASSED")

    def pytest_sessionfinish(self, session):
        quietly(self.finish)()

    def pytest_unconfigure(self):
        self.release()


class UnittestSession(Session):
    METHODS = (
        ("startTest", "ABSENT"),
        ("addSuccess", "PASSED"),
        ("addFailure", "FAILED"),
        ("addUnexpectedSuccess", "FAILED"),
        ("addSubTest", "FAILED"),
        ("addError", "ERROR"),
        ("addSkip", "SKIPPED"),
        ("addExpectedFailure", "XFAIL"),
    )

    def listen(self, result):
        def spy(method, status):
            def call(test, *more, **named):
                if method != "addSubTest" or more[-1] is not None:
                    quietly(self.note_case)(test, status)
                return getattr(type(result), method)(result, test, *more, **named)

            return call

        for method, status in self.METHODS:
            setattr(result, method, spy(method, status))
        return result

    def note_case(self, test, status):
        test = getattr(test, "test_case", test)  # a subtest's
        module = sys.modules[type(test).__module__]
        if module.__name__ == "doctest":
            self.files.add(relative(test._dt_test.filename))
        if module.__name__.startswith(("unittest", "doctest")):  # it stands for a module, class or docstring
            return self.note(test.id(), status)
        path = relative(module.__file__)
        self.note("::".join((path, type(test).__name__, test._testMethodName)), status)
        self.files.add(path)


def attend_pytest(module):
    prepare = module._prepareconfig

    def prepare_config(*arguments, **named):
        held = quietly(lock)()
        is_worker = not _sessions and "PYTEST_XDIST_WORKER" in os.environ
        if held is None and not is_worker:
            return prepare(*arguments, **named)
        session = PytestSession(held)
        try:
            config = prepare(*arguments, **named)
        except Exception:
            session.release()
            raise
        config.pluginmanager.register(session)
        return config

    module._prepareconfig = prepare_config


def attend_unittest_runner(module):
    run = module.TextTestRunner.run

    def run_tests(self, test):
        held = quietly(lock)()
        if held is None:
            return run(self, test)
        session, make = UnittestSession(held), self._makeResult
        self._makeResult = lambda: session.listen(make())
        try:
            return run(self, test)
        finally:
            del self._makeResult
            quietly(session.finish)()
            session.release()

    module.TextTestRunner.run = run_tests


def callers():
    frame = sys._getframe()
    while frame:
        path = origin(frame.f_code)
        if path:
            yield path
        frame = frame.f_back


def attend_socket(module):
    look_up = module.getaddrinfo

    def getaddrinfo(host, *arguments, **named):
        for path in set(callers()):
            say_once("reached", str(host), path)
        return look_up(host, *arguments, **named)

    module.getaddrinfo = getaddrinfo


ATTEND = {
    "_pytest.config": attend_pytest,
    "unittest.runner": attend_unittest_runner,
    "socket": attend_socket,
}


class Witness:
    """Sees each runner's module before any other code can."""

    def find_spec(self, name, path=None, target=None):
        is_runner = (name + ".").startswith(tuple(each + "." for each in RUNNERS))
        if not is_runner and name not in ATTEND:
            return None
        finders = [
            each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and type(spec.loader).__name__ == "SourceFileLoader":
            load = spec.loader.exec_module

            def exec_module(module):
                del spec.loader.exec_module
                load(module)
                quietly(ATTEND.get(name, id))(module)
                if is_runner:
                    quietly(remember)(module)

            spec.loader.exec_module = exec_module
        return spec

    def invalidate_caches(self):
        pass


@quietly
def leave():
    if _getpid() != _pid or not (_sessions or _originals):
        return
    compare_runners()
    paths = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)
    )
    say(*[("loaded", path) for path in map(relative, filter(None, paths)) if not path.startswith("/")])


# Python reads a virtual environment's .pth files twice.
if os.path.exists(FOLDER + "/record") and "Witness" not in [type(each).__name__ for each in sys.meta_path]:
    with open(FOLDER + "/repo") as _file:
        REPO = _file.read().rstrip("\n/") + "/"
    START = quietly(os.getcwd)() or "/"
    sys.meta_path.insert(0, Witness())
    atexit.register(leave)
