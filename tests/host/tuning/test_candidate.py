import subprocess
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confucius.errors import SetupError
from confucius.host.tuning.candidate import TUNABLE, Candidate, Rejected, as_toml, diff, from_patch
from confucius.host.tuning.folder import TuningFolder
from confucius.host.tuning.state import State, load
from confucius.host.tuning.unread import refuse_unread
from confucius.settings import Settings
from confucius.settings import load as load_settings


def proposed(folder, files):
    """By way of git's own patch."""
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    script = "git init -q && git add -A && git diff --cached --binary"
    return from_patch(
        subprocess.check_output(script, shell=True, cwd=folder).decode(errors="surrogateescape")
    )


def test_a_proposal_is_its_two_files_and_changes_only_what_is_tunable(tmp_path):
    config = (
        'prompt_extra = """Größe\r\nzwei"""\r\nsnapshot = false\r\n[tool_descriptions]\r\nbash = "A shell."'
    )
    candidate = proposed(
        tmp_path, {"config.toml": config, "extension.py": "PROMPT = 'x'", "notes.txt": "scratch"}
    )
    baseline = Settings(model="a/b", max_steps=7, snapshot=True, extensions=["/mine.py"])
    assert candidate.extension == "PROMPT = 'x'\n"
    assert candidate.applied_to(baseline, tmp_path) == replace(
        baseline,
        snapshot=False,
        prompt_extra="Größe\nzwei",
        tool_descriptions={"bash": "A shell."},
        extensions=["/mine.py", str(tmp_path / "extension.py")],
    )
    assert from_patch(diff({}, candidate.files)) == candidate


def test_no_other_setting_can_be_changed():
    fixed = [key for key in vars(Settings()) if key not in TUNABLE]
    assert {"model", "max_steps", "command_timeout", "prompt_file", "extensions", "repo", "prices"} < set(
        fixed
    )
    for key in (*fixed, "network", "grade_in"):
        with pytest.raises(Rejected, match=f"sets '{key}'"):
            from_patch(diff({}, {"config.toml": f"{key} = '1'\n"}))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"other": "x"}, "There is no config.toml"),
        ({"config.toml": "prompt = "}, "cannot be used"),
        ({"config.toml": "snapshot = 3"}, "true or false"),
        ({"config.toml": "task_template = 'Do nothing.'"}, "must hold"),
        ({"config.toml": f"prompt = '{__file__}'"}, "names a file"),
        ({"config.toml": 'prompt_extra = "a\\u0000"'}, "NUL"),
        ({"config.toml": '[tool_descriptions]\n"a\\u0000" = "x"'}, "NUL"),
        ({"config.toml": "tools = " + "[" * 5000}, "cannot be used"),
        ({"config.toml": "#", "extension.py": b"caf\xe9"}, "not UTF-8"),
        ({"config.toml": "#", "extension.py": b"\0\1"}, "not a plain file"),
        ({"config.toml": "#" * 50_000}, "larger than"),
    ],
)
def test_a_bad_proposal_is_rejected_with_its_cause(tmp_path, files, words):
    with pytest.raises(Rejected, match=words):
        proposed(tmp_path, files)


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "extension.py").symlink_to(__file__)
    with pytest.raises(Rejected, match="not a plain file"):
        proposed(tmp_path, {"config.toml": "#"})


@settings(max_examples=200, deadline=None)
@given(st.text("a \n\r\t\"'\\\x1b\x7f#é"))
def test_any_text_survives_the_config_file(text):
    values = {"tool_descriptions": {"a.b": text}, "prompt": text}
    assert tomllib.loads(as_toml(values)) == {"version": 1, **values}


def test_a_stored_config_is_whole_and_its_code_is_kept_from_the_host(tmp_path):
    baseline = Settings(
        model="a/b", base_url="http://me:password@server/v1", timeout=3600.0, sampling={"top_p": 0.5}
    )
    candidate = Candidate(1, settings={"finish_check": "make"}, extension="PROMPT = 'x'\n")
    state = State({"training": ["a"], "validation": ["b"], "held-out": ["c"]}, (Candidate(), candidate))
    (folder := TuningFolder(tmp_path)).save(state, baseline)

    stored = load_settings(config := folder.home(candidate) / "config.toml")
    assert replace(stored, base_url=baseline.base_url) == candidate.applied_to(baseline, config.parent)
    assert stored.timeout_given and "password" not in config.read_text() and load(tmp_path) == state
    for file in (config, config.with_name("extension.py")):
        with pytest.raises(SetupError, match="outside a container"):
            refuse_unread([file])
        file.write_text("".join(line for line in file.open() if not line.startswith("#")))
        refuse_unread([file])


def test_a_tuners_code_has_no_other_model_to_call_and_its_config_says_so(tmp_path):
    baseline, folder = Settings(model="vllm/small", summary_model="vllm/large"), TuningFolder(tmp_path)
    for candidate, kept in ((Candidate(1, extension="PROMPT = 'x'"), ""), (Candidate(1), "vllm/large")):
        assert candidate.applied_to(baseline, tmp_path).summary_model == kept
        assert tomllib.loads(folder.config(candidate, baseline)).get("summary_model", "") == kept
