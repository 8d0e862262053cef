"""This release's version, and the one check of a stored format's."""

from confucius.errors import SetupError

__version__ = "0.3.0"


def check_version(found: object, current: int, where: object) -> None:
    """Every release reads all the versions up to its own."""
    if type(found) not in (int, float) or found not in range(1, 1000):
        raise SetupError(
            f"{where}: the version cannot be {found!r:.60}. Write the number {current}, with no quotes."
        )
    if found not in range(1, current + 1):
        raise SetupError(
            f"{where} has format version {found}, and this release reads {current}. Upgrade confucius-agent.",
            code="format_version",
        )
