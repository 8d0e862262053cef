"""Another agent's program, in the rollout that ours would have."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from confucius.agent.program.script import FILES, PACKAGE
from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.host.agents.programs.packages import Package
from confucius.host.agents.single import Single
from confucius.host.engines import Mount
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.models.files import find_file
from confucius.settings import Settings

# The settings of our own loop, tools and team.
_OURS_ALONE = """
    summary_model command_timeout output_limit compaction tools syntax_check prompt prompt_file
    extra_tools tool_descriptions prompt_extra agents_md snapshot finish_check finish_review max_send_backs
    limit_warnings loop_warnings notes extensions roles coders critic_rounds max_iterations turn_timeout bus remote_roles
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Program(Single):
    identity: str = ""
    command: str = ""
    files: Path | None = None
    package: Package | None = None

    one_conversation = False
    has_own_prompt = True

    def refuse_unfit(self, settings: Settings, outside: bool) -> None:
        if outside:
            raise SetupError(
                f"--agent-outside does not go with {self.identity}, which runs in the container."
            )
        if given := [key for key in settings.changed() if key in _OURS_ALONE]:
            raise SetupError(
                f"{self.identity} has its own prompts, tools and history, and would ignore the "
                f"setting{'s' * (len(given) > 1)} {', '.join(given)}. Set that only for our own agent."
            )

    def check(self, settings: Settings, gateway: Gateway) -> str:
        model = super().check(settings, gateway)
        self._mounts()
        return model

    def host_files(self) -> list[Path]:
        return [self.files] if self.files else []

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        spec = replace(spec, program=self.command, mounts=[*spec.mounts, *self._mounts()])
        return super().run(spec, gateway, cancellation)

    def _mounts(self) -> list[Mount]:
        mounts = [Mount(self.package.fetched(), PACKAGE)] if self.package else []
        if self.files:
            if not (files := find_file(str(self.files), os.environ)).is_dir():
                raise SetupError(
                    f"The copy of {self.identity}'s files in {files} is gone. Start the run again."
                )
            os.utime(files)  # the cache drops what has long been unused
            mounts.append(Mount(files, FILES))
        return mounts
