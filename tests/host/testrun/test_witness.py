import ast
import os
import re
from importlib.resources import files

import pytest

from confucius.host.store.task import Grading, Task
from confucius.host.testrun import witness
from confucius.host.testrun.trial import Trial
from tests.support import images
from tests.support.boxes import engine

# Suites that test a runner or the import system are the likeliest to notice a witness.
SUITES = {
    "pytest-dev__pytest-10051": "pytest -rA testing/test_{unittest,runner,pluginmanager,main}.py"
    " testing/test_assertrewrite.py::TestRewriteOnImport",
    "django__django-11133": "python tests/runtests.py -v 2 --parallel 1 test_utils test_runner.test_debug_sql"
    " test_runner.test_discover_runner utils_tests.test_module_loading utils_tests.test_autoreload",
}


def test_the_witness_is_written_for_the_oldest_python_of_the_datasets():
    ast.parse((files(witness) / "confucius_witness.py").read_text(), feature_version=(3, 5))


@pytest.mark.container
@pytest.mark.skipif(not os.environ.get("CONFUCIUS_ALL_TASKS"), reason="set CONFUCIUS_ALL_TASKS=1")
@pytest.mark.parametrize("name", SUITES)
def test_a_real_suite_gives_the_same_outcomes_with_the_witness(name):
    def outcomes(output):
        return sorted(
            re.findall(r"^(?:PASSED|FAILED|XFAIL) testing/\S+|^test\w+ \(.*\.\.\. \w+$", output, re.M)
        )

    image, script = images.task_image(name), f"bash -c '. ~/.bashrc; {SUITES[name]}'"
    with engine().box(image) as box:
        alone = box.exec(script)
        trial = Trial(engine(), Task(name, "", image, Grading("command")), box, 900)
        watched, seen = trial.run_tests(script), trial.witnessed()
    assert (watched.exit_code, outcomes(watched.output)) == (alone.exit_code, outcomes(alone.output))
    assert len(outcomes(alone.output)) > 100 and len(seen.tests) > 100
    assert all(path for _, path in seen.meddled)
