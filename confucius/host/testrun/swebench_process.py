"""`swebench`'s scripts, parsers and verdicts, asked in a process of their own.

Its parsers' patterns can take hours on a log that a patch wrote, and cannot be interrupted. Importing it
also loads a .env file and seconds' worth of libraries that a verdict never uses.
"""

import functools
import tempfile
from typing import Any

from confucius.host.testrun import official


@functools.cache
def parsers() -> list[str]:
    return list(ask("parsers"))


def ask(question: str, **arguments: Any) -> Any:
    """Calls one of the `_answer_*` functions. Raises TimeoutError if it takes too much CPU time."""
    official.require("swebench", "host")
    return official.ask(_answer, question, arguments)


def _answer(question: str, arguments: dict[str, Any]) -> Any:
    _open()
    return globals()[f"_answer_{question}"](**arguments)


@functools.cache
def _open() -> None:
    """Without the harness's __init__, which imports every way to run containers."""
    official.leave_out("datasets", "dotenv", "tqdm")
    official.open_packages(official.require("swebench", "host").parent, "swebench", "swebench.harness")


def _answer_parsers() -> list[str]:
    from swebench.harness.log_parsers import PARSER_REGISTRY

    return list(PARSER_REGISTRY)


def _answer_script(row: dict[str, Any]) -> str:
    from swebench.harness.utils import make_test_spec

    return str(make_test_spec(row).eval_script)


def _answer_verdict(row: dict[str, Any], log: str) -> dict[str, Any]:
    from swebench.harness.grading import get_eval_report, get_logs_eval
    from swebench.harness.log_parsers import PARSER_REGISTRY
    from swebench.harness.utils import make_test_spec

    spec = make_test_spec(row)
    with tempfile.NamedTemporaryFile() as file:
        file.write(log.encode(errors="replace"))
        file.flush()
        try:
            prediction = {"instance_id": spec.instance_id, "model_patch": ""}
            report = get_eval_report(spec, prediction, file.name, True)[spec.instance_id]
            tests = get_logs_eval(spec, file.name)[0]
        except (LookupError, ValueError, SyntaxError):  # a log that the parser cannot read is the patch's
            report, tests = {"resolved": False}, {}

    def fails(test: str, line: str) -> bool:
        try:
            return PARSER_REGISTRY[spec.log_parser](line, spec).get(test) in ("FAILED", "ERROR")
        except (LookupError, ValueError, SyntaxError):
            return False

    # Parsers keep a test's last status, so a line printed later can hide a failure.
    lines = log.splitlines() if report["resolved"] else []
    hidden = [test for test in spec.FAIL_TO_PASS if any(test in line and fails(test, line) for line in lines)]
    groups = report.get("tests_status", {}).values()
    failing = [test for group in groups for test in group["failure"]]
    verdict = {"resolved": report["resolved"], "usable": bool(groups), "failing": failing}
    return verdict | {"hidden": hidden, "tests": tests, "report": report}
