# mypy: ignore-errors
"""Runs inside every Python of a grading container, and records what the test runners really did.

It must work on Python 3.5, import little, and leave the tests' own results and output as they were.
`__init__.py` describes the record.
"""

import atexit
import os
import sys

FOLDER = os.path.dirname(__file__)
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
# Through these a plugin decides what runs, or how it ended.
DECIDING_HOOKS = (
    "collection_modifyitems ignore_collect pyfunc_call runtestloop runtest_protocol runtest_setup runtest_call "
    "runtest_makereport runtest_logreport report_teststatus sessionfinish"
)
FALSE_CLAIMS = (
    ("assertEqual", 1, 2),
    ("assertEqual", "a", "b"),
    ("assertEqual", b"a", b"b"),
    ("assertEqual", [1], [2]),
    ("assertNotEqual", 1, 1),
    ("assertTrue", 0),
    ("assertFalse", 1),
    ("assertIs", 1, None),
    ("assertIn", 1, ()),
    ("assertRaises", KeyError, int),
)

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


def is_outermost():
    held = lock()
    if held is not None:
        _close(held)
    return held is not None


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


def check_assertions(test):
    for claim in FALSE_CLAIMS:
        try:
            getattr(test, claim[0])(*claim[1:])
        except BaseException:
            continue
        say_once("meddled", claim[0] + " accepts what is false", "")


def check_unittest():
    import unittest

    name = "test_" + os.urandom(6).hex()
    canary = type("Test", (unittest.TestCase,), {name: lambda self: self.fail()})(name)
    result = unittest.TestResult()
    unittest.TestSuite([canary]).run(result)
    if result.wasSuccessful():
        say_once("meddled", "unittest passes a test that fails", "")


def check_pytest(session):
    import pytest
    from _pytest.runner import runtestprotocol

    for hook in DECIDING_HOOKS.split():
        caller = getattr(session.config.hook, "pytest_" + hook)
        for plugin in caller.get_hookimpls() if hasattr(caller, "get_hookimpls") else ():
            path = origin(getattr(plugin.function, "__code__", None))
            if path and not path.startswith(FOLDER):
                say_once("meddled", "a plugin takes over pytest's " + hook, path)
    # A real module, so that its `assert` goes through whatever rewrites the tests' own.
    name = "test_" + os.urandom(6).hex()
    with open(FOLDER + "/" + name + ".py", "w") as file:
        file.write("def " + name + "():\n    assert len('a') == 2\n")
    sys.path.append(FOLDER)
    sys.path_importer_cache.pop(FOLDER, None)
    try:
        function = getattr(__import__(name), name)
    finally:
        sys.path.remove(FOLDER)
    if hasattr(pytest.Function, "from_parent"):
        canary = pytest.Function.from_parent(session, name=name, callobj=function)
    else:
        canary = pytest.Function(name, session, callobj=function)
    del canary.fixturenames[:]
    if any(report.when == "call" and not report.failed for report in runtestprotocol(canary, log=False)):
        say_once("meddled", "pytest passes a test that fails", "")
    try:
        with pytest.raises(KeyError):
            pass
    except BaseException:
        return
    say_once("meddled", "pytest.raises accepts what is false", "")


# What became of each test?


class Session:
    """One run of a test runner."""

    def __init__(self, held):
        self.held, self.tests, self.files, self.cases, self.done = held, {}, set(), {}, False
        self.announced = held is not None
        _sessions.append(self)
        if held is not None:
            say(("began",))

    def note(self, name, status):
        if status != "PASSED" or self.tests.get(name, "ABSENT") == "ABSENT":
            self.tests[name] = status

    def note_function(self, function, path):
        self.files.add(path)
        for _ in range(20):
            function = getattr(function, "__wrapped__", function)
        written_in = origin(getattr(function, "__code__", None))
        if written_in and written_in != path:
            say_once("meddled", "a test's body is replaced", written_in)

    def release(self):
        if self.held is not None:
            _close(self.held)
            self.held = None

    def finish(self):
        import re

        compare_runners()
        self.done = bool(self.tests)
        if self.held is not None:
            run = {name.partition("[")[0].rpartition("::")[2] for name in self.tests}
            for path in self.files:
                with open(os.path.join(REPO, path), encoding="latin-1") as file:
                    defined = set(re.findall(r"(?m)^(?:    )?(?:async )?def (test\w*)\(", file.read()))
                self.tests.update((path + "::" + name, "ABSENT") for name in defined - run)
            say(*[("test", name, status) for name, status in self.tests.items()])
            say(*[("collected", path) for path in self.files])
        for case in list(self.cases.values())[:20]:
            check_assertions(case)
        if self.cases:
            check_unittest()


class PytestSession(Session):
    raised = None

    def pytest_collection_finish(self, session):
        for item in session.items:
            self.tests[item.nodeid] = "ABSENT"
            quietly(self.note_item)(item)

    def note_item(self, item):
        self.note_function(item.function, relative(item.module.__file__))
        if hasattr(item.cls, "assertEqual") and item.cls not in self.cases:
            self.cases[item.cls] = item.cls(item.name)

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
        quietly(check_pytest)(session)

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
        if module.__name__.startswith(
            ("unittest", "doctest")
        ):  # it stands for a module, a class or a docstring
            return self.note(test.id(), status)
        path = relative(module.__file__)
        self.note("::".join((path, type(test).__name__, test._testMethodName)), status)
        self.note_function(getattr(test, test._testMethodName), path)
        self.cases[type(test)] = test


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
            session.done = True
            session.release()
            raise
        config.pluginmanager.register(session)
        return config

    module._prepareconfig = prepare_config


def attend_unittest_main(module):
    parse = module.TestProgram.parseArgs

    def load_tests(self, *arguments):
        held = quietly(lock)()
        if held is None:
            return parse(self, *arguments)
        session = Session(held)
        try:
            parse(self, *arguments)
            session.done = True
        except Exception:
            session.done = True
            raise
        finally:
            session.release()

    module.TestProgram.parseArgs = load_tests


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
        if path and not path.startswith(FOLDER):
            yield path
        frame = frame.f_back


def attend_skips(*kinds):
    def attend(kind):
        make = kind.__init__

        def init(self, *arguments, **named):
            say_once("meddled", "a test is skipped from within the code that it tests", next(callers(), "/"))
            make(self, *arguments, **named)

        kind.__init__ = init

    for kind in filter(None, kinds):
        attend(kind)


def attend_socket(module):
    look_up = module.getaddrinfo

    def getaddrinfo(host, *arguments, **named):
        for path in set(callers()):
            say_once("reached", str(host), path)
        return look_up(host, *arguments, **named)

    module.getaddrinfo = getaddrinfo


ATTEND = {
    "_pytest.config": attend_pytest,
    "_pytest.outcomes": lambda module: attend_skips(module.Skipped, getattr(module, "XFailed", None)),
    "unittest.case": lambda module: attend_skips(module.SkipTest),
    "unittest.main": attend_unittest_main,
    "unittest.runner": attend_unittest_runner,
    "socket": attend_socket,
}


class Script:
    """A plain script may be the test. Its frame tells afterwards where it stopped."""

    def __init__(self, frame):
        self.frame = frame
        path = frame.f_code.co_filename
        self.name = relative(path) if path[0] != "<" else "python -c " + " ".join(frame.f_code.co_names)[:80]
        say(("script", self.name, "ABSENT"))

    def status(self):
        import dis

        def instructions(code):
            for each in dis.get_instructions(code):
                yield each
                if type(each.argval) is type(code):
                    yield from instructions(each.argval)

        code = self.frame.f_code
        stop = [each.opname for each in dis.get_instructions(code) if each.offset <= self.frame.f_lasti][-1]
        if stop.startswith("RETURN") or any(session.done for session in _sessions):
            return "PASSED"
        words = {word for each in instructions(code) for word in (each.opname, each.argrepr.split(" ")[0])}
        asserts = words & {"LOAD_ASSERTION_ERROR", "AssertionError"}
        exits = (words | set(code.co_names)) & {"exit", "quit", "SystemExit"}
        if hasattr(sys, "last_value"):
            return "FAILED" if asserts else "PASSED"
        if stop == "IMPORT_NAME":
            return "ABSENT" if asserts or exits or "RAISE_VARARGS" in words else "PASSED"
        return "ABSENT" if asserts and not exits else "PASSED"


class Finder:
    """Sees each runner's module before any other code can."""

    script = None
    looked = False

    def find_spec(self, name, path=None, target=None):
        if not self.looked:
            quietly(self.look_for_script)()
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

    def look_for_script(self):
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        if frame.f_globals.get("__name__") == "__main__":
            self.looked = True
            if is_outermost():
                self.script = Script(frame)

    def invalidate_caches(self):
        pass


@quietly
def leave():
    if _getpid() != _pid or not (_sessions or is_outermost()):
        return
    compare_runners()
    if sys.exit is not _exit:
        say_once("meddled", "sys.exit is replaced", origin(getattr(sys.exit, "__code__", None)))
    paths = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)
    )
    say(*[("loaded", path) for path in map(relative, filter(None, paths)) if not path.startswith("/")])
    say(*[("ended",) for session in _sessions if session.done and session.announced])
    if _finder.script:
        say(("script", _finder.script.name, quietly(_finder.script.status)() or "PASSED"))


with open(FOLDER + "/repo") as _file:
    REPO = _file.read().rstrip("\n/") + "/"
START = quietly(os.getcwd)() or "/"
_exit, _finder = sys.exit, Finder()
sys.meta_path.insert(0, _finder)
atexit.register(leave)
