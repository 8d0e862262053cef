"""The outputs are shortened from what pytest, go, npm and cargo printed."""

import pytest

from confucius.events.types import Result
from confucius.host.analysis.error_lines import error_lines

NPM_LOG = "npm error A complete log of this run can be found in: /root/.npm/_logs/debug-0.log"
# The lines that name the cause start with ">".
OUTPUTS = {
    "pytest": "  def test_a(db):\n>E       fixture 'db' not found\n1 error in 0.03s",
    "go build": '# calc [calc.test]\n>./a.go:2:8: "os" imported and not used\n>./a.go:3:31: undefined: n\nFAIL',
    "go get": ">a.go:2:8: no required module provides package example.com/x; to add it:\n\tgo get example.com/x",
    "go test": "--- PASS: TestError (0.00s)\n>--- FAIL: TestAdd (0.00s)\nFAIL\nFAIL\tcalc\t0.006s\nFAIL",
    "cargo run": """thread 'main' (16659) panicked at src/main.rs:1:50:
>index out of bounds: the len is 0 but the index is 3
stack backtrace:
   1: core::panicking::panic_fmt""",
    "cargo test": """test error_ok ... ok
>test adds ... FAILED
test result: FAILED. 1 passed; 1 failed; 0 ignored
error: test failed, to rerun pass `--lib`""",
    "npm test": f'>npm error Missing script: "test"\nnpm error\nnpm error   npm run\n{NPM_LOG}',
    "npm ci": f"""npm error code EUSAGE
npm error
>npm error The `npm ci` command can only install with an existing package-lock.json or
npm error aliases: clean-install, ic, install-clean, isntall-clean
{NPM_LOG}""",
    "node --test": ">not ok 1 - adds\n  failureType: 'testCodeFailure'\n  error: |-\n# fail 1",
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("command", OUTPUTS)
def test_a_tools_cause_is_found_without_what_it_says_of_every_failure(command, piped, end):
    lines = OUTPUTS[command].split("\n")
    output = end.join(line.removeprefix(">") for line in lines)
    found = error_lines(command + " | tail" * piped, Result("c", "bash", output, exit_code=int(not piped)))
    assert found == [" ".join(line[1:].split()) for line in lines if line.startswith(">")]


@pytest.mark.parametrize("before", ["", "building\n"])
def test_an_error_on_a_line_of_a_megabyte_keeps_its_start(before):
    output = f"{before}ValueError: bad {'x' * 2**20}\n[Exit code 1.]"
    (line,) = error_lines("make", Result("c", "bash", output, exit_code=1))
    assert line.startswith("ValueError: bad xxx") and len(line) == 240
