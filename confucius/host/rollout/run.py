"""One sealed rollout, from an image to an outcome."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from confucius.agent.init import ENDED, LINGER, STEPS, TIME_UP, step_ended
from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Mount
from confucius.host.engines.mounts import LAUNCHER, bundle_mounts, extension_mounts
from confucius.host.engines.stream import Clipped
from confucius.host.gateway.front import Front
from confucius.host.gateway.gateway import Gateway, OnCall, Session
from confucius.host.gateway.record import Totals
from confucius.host.gateway.server import Serve, listening, serve_stdio
from confucius.host.rollout.ending import CANCELLED, Exit, failed_from_inside, failure, judge
from confucius.host.rollout.spec import Outcome, RolloutSpec, Turn
from confucius.host.rollout.start import at_start
from confucius.host.rollout.step_log import StepLog
from confucius.host.rollout.watchdog import Watchdog
from confucius.host.store.ending import Ending
from confucius.host.store.rollout import TASK_ID, RolloutFolder
from confucius.host.store.variables import for_agent
from confucius.host.tasks.sealing import seal
from confucius.host.testrun import lent_git
from confucius.host.threads import in_background
from confucius.models.credentials import secrets
from confucius.models.gateway import STDIO
from confucius.repo.extras import KEEP_EXTRAS
from confucius.settings import Settings

# Not /out or /task, which tasks use themselves.
INPUTS, OUTPUTS, NOTES = "/.confucius/task", "/.confucius/out", "/.confucius/notes"
_SOCKET, _TIME_UP = "gateway.sock", "time-up"


def run_rollout(
    spec: RolloutSpec,
    gateway: Gateway,
    cancellation: Cancellation | None = None,
    on_call: OnCall | None = None,
) -> Outcome:
    """Runs the agent to its end. A failure is an outcome, not an exception. Call it from many threads.

    `on_call` sees each answered model call, from another thread.
    """
    started, clock = time.time(), time.monotonic()
    rollout = _Rollout(spec, cancellation or Cancellation())
    try:
        ending = rollout.run(gateway, on_call)
    except (SetupError, InfrastructureError) as error:
        ending = CANCELLED if rollout.cancellation.cancelled else failure(error)
    except OSError as error:
        ending = Ending("failed", "infrastructure", f"Cannot use the folder {spec.out}: {error}")
    return Outcome(
        **vars(ending),
        totals=rollout.session.totals if rollout.session else Totals(),
        started=started,
        seconds=time.monotonic() - clock,
        patch_file=rollout.folder.patch_file
        if rollout.session and rollout.folder.patch_file.exists()
        else None,
        container=rollout.kept,
        steered=bool(rollout.session and rollout.session.steered),
        from_inside=ending is rollout.own_failure,
    )


class _Rollout:
    def __init__(self, spec: RolloutSpec, cancellation: Cancellation) -> None:
        self.spec, self.cancellation = spec, cancellation
        self.repo = spec.repo or spec.settings.repo
        self.folder = RolloutFolder(spec.out)
        self.session: Session | None = None
        self.kept: str | None = None
        self.own_failure: Ending | None = None
        self._exit: Future[int] | None = None

    def run(self, gateway: Gateway, on_call: OnCall | None) -> Ending:
        spec, folder = self.spec, self.folder
        if self.cancellation.cancelled:
            return CANCELLED
        gateway.check_budget()
        self.sealed = seal(spec.engine, spec.image, self.repo, spec.workspace, spec.labels, spec.start)
        if self.cancellation.cancelled:
            return CANCELLED
        with ExitStack() as stack:
            stack.callback(self._clear_away)
            folder.prepare(self.sealed.image, self._inputs(), spec.engine.name)
            session = stack.enter_context(
                gateway.open(spec.settings, folder.record_file, on_call, spec.task_id)
            )
            self.session = session
            hidden = secrets(for_agent(spec.environment))
            self.front = Front(session, secrets=hidden) if spec.program else None
            self.channel = self._open_channel(session, stack)
            container = self._container(self.sealed.image, session.name)
            if spec.steps:
                ending = self._run_steps(container, session, stack)
            else:
                run = self._run_outside if spec.agent_outside else self._run_inside
                ending = self._judge(run(container, session, stack), session)
            container.check_for_shortage()
            if spec.afterwards and ending.status != "failed":
                self._restore_mounts()
                with self.cancellation.calling(container.kill):
                    spec.afterwards(container)
                ending = CANCELLED if self.cancellation.cancelled else ending
            if spec.keep and ending != CANCELLED:
                container.kill()
                container.keep, self.kept = True, container.name
            return ending

    @property
    def _serve(self) -> Serve | None:
        return self.front.serve if self.front else None

    def _open_channel(self, session: Session, stack: ExitStack) -> str:
        """Where the agent finds the gateway."""
        if not self.spec.agent_outside and self.spec.engine.shares_sockets():
            with suppress(SetupError):  # some file systems hold no sockets
                stack.enter_context(listening(session, self.folder.inputs / _SOCKET, self._serve))
                return f"{INPUTS}/{_SOCKET}"
        return STDIO

    def _inputs(self) -> dict[str, bytes | Path]:
        spec = self.spec
        files = {"history": spec.history, "start_patch": spec.start_patch, "start_extras": spec.start_extras}
        texts = {"statement": spec.statement, **({"program": spec.program} if spec.program else {})}
        written = {name: text.encode(errors="replace") for name, text in texts.items()}
        return {**written, **{name: path for name, path in files.items() if path}}

    def _settings(self, model: str) -> Settings:
        """An address may hold a password, and the host's paths mean nothing in the container."""
        spec = self.spec
        extensions = [mount.target for mount in extension_mounts(spec.workspace, spec.settings.extensions)]
        bare = replace(spec.settings, base_url="", ca_file="", bundle="", out=OUTPUTS)
        return replace(bare, model=model, repo=self.repo, extensions=extensions)

    def _container(self, image: str, model: str) -> Box:
        spec, folder = self.spec, self.folder
        mounts = [*bundle_mounts(spec.workspace), *extension_mounts(spec.workspace, spec.settings.extensions)]
        mounts += spec.mounts
        environment = {
            **for_agent(spec.environment),
            **self._settings(model).as_environment(),
            "TASK_ID": TASK_ID,
        }
        environment[KEEP_EXTRAS] = "1"
        if spec.agent_outside:
            mounts.append(Mount(folder.outputs / "solutions", f"{OUTPUTS}/solutions", writable=True))
        else:
            mounts += [Mount(folder.inputs, INPUTS), Mount(folder.outputs, OUTPUTS, writable=True)]
            environment |= {f"CONFUCIUS_{name.upper()}": f"{INPUTS}/{name}" for name in self._inputs()}
            environment |= {"CONFUCIUS_GATEWAY": self.channel, TIME_UP: f"{INPUTS}/{_TIME_UP}"}
        if not spec.limits.network:
            mounts.append(Mount(folder.hosts, "/etc/hosts", writable=True))
        if spec.notes and spec.notes.is_dir():
            mounts.append(Mount(spec.notes, NOTES))
            environment["CONFUCIUS_NOTES_DIR"] = NOTES
        if spec.afterwards or spec.steps:
            environment[STEPS if spec.steps else LINGER] = "1"
            mounts += lent_git.needed(spec.workspace)
        if spec.afterwards or spec.start.services:  # the model is then lent no program, as under Harbor
            environment["CONFUCIUS_KEEP_JOBS"] = "true"
        return spec.engine.box(
            image,
            [LAUNCHER, "serve"] if spec.agent_outside else [LAUNCHER],
            limits=spec.limits,
            labels=spec.labels,
            mounts=mounts,
            environment=environment,
            user=spec.user,
        )

    def _enter(self, container: Box, session: Session, stack: ExitStack) -> Box:
        spec = self.spec
        stack.enter_context(
            at_start(
                spec.engine, container, self.sealed, spec.start, self.repo, spec.workspace, self.cancellation
            )
        )
        session.clock.start()
        return container

    def _run_steps(self, container: Box, session: Session, stack: ExitStack) -> Ending:
        """The first turn that meets a limit or gives up has the rollout's ending, unless a later one fails."""
        assert self.spec.steps
        reader, log, endings = self._start_agent(container, session, stack), StepLog(self.folder), []
        turns, ending = self.spec.steps(container), CANCELLED
        try:
            while turn := self._next_turn(turns, container):
                if isinstance(turn, str):
                    log.note(turn)
                elif limit := session.limit_reached():
                    endings.append(Ending("limit", limit.reason, limit.detail))
                    log.note(f"The agent has no turn in the step {turn.name}. {limit.detail}")
                else:
                    endings.append(self._take_turn(turn, len(endings) + 1, container, session, reader))
                    log.add_turn(f"The step {turn.name} begins, in a new conversation.")
                    if endings[-1].status == "failed":
                        return (ending := endings[-1])
            if not self.cancellation.cancelled:
                cut_short = (each for each in endings if each.status == "limit" or each.reason == "gave_up")
                ending = next(cut_short, endings[-1])
        except (SetupError, InfrastructureError) as error:
            ending = failure(error)
            raise
        finally:
            self.folder.collect()
            log.write(ending)
        return ending

    def _next_turn(self, turns: Iterator[Turn | str], container: Box) -> Turn | str | None:
        with self.cancellation.calling(container.kill):
            return None if self.cancellation.cancelled else next(turns, None)

    def _take_turn(
        self, turn: Turn, number: int, container: Box, session: Session, reader: Future[None]
    ) -> Ending:
        def has_ended() -> bool:
            # Nobody reads stderr while the thread that reads stdout waits for the next step.
            return session.steps_asked > number or step_ended(number) in container.stream.errors.text()

        (self.folder.inputs / _TIME_UP).unlink(missing_ok=True)
        calls, acted = session.totals.steps, session.acted
        session.begin_step(turn.statement, turn.timeout)
        ended = self._await_agent(container, session, reader, has_ended)
        ending = self._judge(ended, session)
        session.end_step()
        container.check_for_shortage()
        # Wrecking the container for the next step must not be a way round a zero.
        is_own_exit = ended.code == 1 and not (ended.stopped or ended.signalled or session.fault)
        if is_own_exit and acted and session.totals.steps == calls:
            return Ending(
                "limit", "damage", f"The agent could not start the step {turn.name}. {ending.detail}"
            )
        return ending

    def _run_inside(self, container: Box, session: Session, stack: ExitStack) -> Exit:
        return self._await_agent(container, session, self._start_agent(container, session, stack))

    def _start_agent(self, container: Box, session: Session, stack: ExitStack) -> Future[None]:
        """Gives the reading of its output."""

        def read_output() -> None:
            with suppress(OSError, ValueError):  # the stream is closed under it
                if self.channel == STDIO:
                    serve_stdio(session, container.stream, self._serve)
                container.stream.drain(Clipped(0))

        self._enter(container, session, stack)
        return in_background(read_output)

    def _await_agent(
        self,
        container: Box,
        session: Session,
        reader: Future[None],
        has_ended: Callable[[], bool] | None = None,
    ) -> Exit:
        if (ended := self._wait(container, session, (self.folder.inputs / _TIME_UP).touch, has_ended)).code:
            wait([reader], timeout=2)
        return replace(ended, said=container.stream.errors.text())

    def _run_outside(self, container: Box, session: Session, stack: ExitStack) -> Exit:
        from confucius.host.rollout.outside import OutsideAgent

        agent = OutsideAgent(self.spec, self._settings(session.name), self.folder)
        agent.start(self._enter(container, session, stack), session)
        try:
            ended = self._wait(container, session, agent.time_is_up)
        except BaseException:
            container.stream.close()
            raise
        finally:
            end = agent.finish()
        if ended.code:
            return replace(ended, said=container.stream.errors.text())
        return replace(ended, code=end.exit_code, said=end.detail)

    def _wait(
        self,
        container: Box,
        session: Session,
        time_is_up: Callable[[], object],
        has_ended: Callable[[], bool] | None = None,
    ) -> Exit:
        """`has_ended` is for an agent that lingers if it ends well, and otherwise exits."""
        if self.spec.afterwards:
            has_ended = partial(_says_it_has_ended, container)
        watchdog = Watchdog(container, session, self.cancellation, time_is_up)
        with watchdog.watching():
            code = self._status(container, has_ended) if has_ended else container.wait()
        if code == 0:
            return Exit(0)
        signalled = not watchdog.stopped and container.was_signalled()
        return Exit(code, "", watchdog.stopped, container.state().oom_killed, signalled)

    def _status(self, container: Box, has_ended: Callable[[], bool]) -> int:
        status = self._exit = self._exit or in_background(container.wait)
        while not has_ended():
            if wait([status], timeout=0.02).done:
                return status.result()
        return 0

    def _judge(self, ended: Exit, session: Session) -> Ending:
        obstructed = bool(ended.code) and self.folder.obstructed()
        problems = self.folder.collect(bool(ended.code) and not session.last_step, bool(self.spec.steps))
        patch_problem = problems.get(self.folder.patch_file, "")
        claimed = None if self.folder.events_file in problems else self.folder.claimed_end()
        decided = self.front.end if self.front else None
        ending = judge(ended, session, claimed, patch_problem, obstructed, decided)
        self.own_failure = ending if failed_from_inside(ending, ended, session) else None
        if ending.status != "failed" and self.folder.patch_file in problems:
            self.folder.patch_file.write_bytes(b"")
        return ending

    def _clear_away(self) -> None:
        self.folder.collect()
        if self.kept:
            self._restore_mounts()

    def _restore_mounts(self) -> None:
        if not self.folder.live.exists():
            self.folder.make_mount_points()  # `docker cp` fails on a container whose mounts are gone


def _says_it_has_ended(container: Box) -> bool:
    return ENDED in container.stream.errors.text()
