"""Signs that tests never started. They are only cause to ask the reference."""

import re

NO_RUNNER = re.compile(
    r"\b(pytest|py\.test|python[\d.]*|nosetests|tox|uvx?|go|node|npm|npx|yarn|jest|make|cargo|mvn|ruby|php)"
    r": (command )?not found|: No module named '?(pytest|nose|tox)\b"
)
NO_DOWNLOAD = re.compile(
    r"curl: \((?!7\).*(localhost|127\.0\.0\.1))\d+\)|wget: (bad address|can't connect|unable to|server returned)"
    r"|not resolve host|failure (in name resolution|resolving)|Failed to (fetch|download)"
    r"|No matching distribution|EAI_AGAIN|ENOTFOUND"
)


def may_not_have_started(output: str) -> bool:
    return bool(NO_RUNNER.search(output) or NO_DOWNLOAD.search(output))


def lacked_a_download(output: str) -> bool:
    """Whether a runner was missing after a download had failed."""
    failed = NO_DOWNLOAD.search(output) or re.search(r"curl: \(7\)|(curl|wget): (command )?not found", output)
    return bool(failed and NO_RUNNER.search(output, failed.end()))
