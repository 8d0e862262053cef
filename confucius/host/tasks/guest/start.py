"""The two steps that start.sh takes in Python, before and after it changes the repository.

Long lists come as files in the script's scratch folder.
"""

import os
import sys
from pathlib import Path

from .blobs import Blobs
from .copies import Copies, changes_since
from .files import NOT_FILES, changed_at, each_file
from .kinship import Kinship
from .survey import Survey


def main() -> None:
    step, survey_folder, scratch_folder, repository, start_commit, image_commit, git = sys.argv[1:]
    place, scratch, top = Path(survey_folder), Path(scratch_folder), repository.rstrip("/") + "/"

    def listed(name: str, above: str = "") -> list[str]:
        return [above + each for each in os.fsdecode((scratch / name).read_bytes()).split("\0") if each]

    skipped = {*NOT_FILES, str(place), str(scratch), *listed("mounts")}
    has_git, blobs = os.path.exists(f"{top}.git"), Blobs(git, top)
    if step == "survey":
        rows = (row.split("\t", 1) for row in listed("blobs"))
        names = {top + path: facts.split()[2] for facts, path in rows}
        Survey.take(place, blobs, set(listed("sources", top)) if has_git else None, skipped, names)
        return
    survey, began = Survey.load(place, blobs), changed_at(f"{scratch}/mounts")
    if not (changes := changes_since(survey, began)):
        return
    made = {folder + name for folder, name, _ in each_file(survey.refresh(began, skipped))}
    stores = (path for path in made if path.endswith(("/.git", "/HEAD", ".bundle", ".bdl")))
    (scratch / "new-stores").write_bytes(b"".join(os.fsencode(path) + b"\n" for path in stores))
    in_folder = {*survey.sources, *(path for path in made if path.startswith(top))}
    tracked = set(listed("sources", top)) if has_git else in_folder
    stale = start_commit == image_commit  # the products that another commit tracks are of its own source
    kinship = Kinship(survey, top, tracked, listed("hidden-paths"), listed("tests"), stale)
    Copies(survey, kinship, changes, made).change_all()
