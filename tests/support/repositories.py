"""A git repository that a test builds commit by commit."""

import os
import subprocess

_ENVIRONMENT = {f"GIT_{who}_{key}": "t@t" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


class Repository:
    def __init__(self, path):
        self.path, self.commits = path, 0
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        self.commits += 1
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{1700000000 + self.commits} +0000")
        environment = os.environ | _ENVIRONMENT | dates | {"GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(["git", *arguments], cwd=self.path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def commit(self, message, files):
        """Each file's text or bytes, a function of its text so far, or None to delete it. Returns the commit."""
        for name, content in files.items():
            (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            content = content(file.read_text()) if callable(content) else content
            if content is None:
                file.unlink()
            else:
                file.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


def plus(text):
    return lambda old: old + text


def swap(old, new):
    return lambda text: text.replace(old, new)
