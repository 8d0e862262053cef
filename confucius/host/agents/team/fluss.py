"""The event bus on Apache Fluss.

Each run is a log table of one bucket, with the stream as a column. Fluss orders rows only within a bucket,
and that order is what settles who claimed a turn and which answer came first.
"""

import asyncio
import math
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.team.bus import OnceEach, checked_name
from confucius.host.agents.team.entries import STREAMS, Entry, Stream, decode, encode
from confucius.host.threads import private_loop

T = TypeVar("T")

# An entry's JSON is cut into rows of this many characters, since a request is limited and a patch is not.
_PART = 256 << 10
_CONNECT_TIMEOUT = 8.0
# A scanner cannot tell a quiet server from a dead one, so after this long a reader asks.
_QUIET = 5.0
_TABLET = "Check that a tablet server runs, and that this machine reaches its advertised.listeners"


class FlussEventBus:
    """It connects when it is first used. A server that does not answer within `timeout` seconds is lost."""

    def __init__(
        self, bootstrap_servers: str = "localhost:9123", *, database: str = "confucius", timeout: float = 30.0
    ) -> None:
        try:
            import fluss

            self._fluss: Any = fluss
            self._lost = (fluss.FlussError, TimeoutError)
        except (ImportError, AttributeError):
            raise SetupError(
                "Fluss's client is missing. Install the extra `fluss`, which has pyfluss."
            ) from None
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise SetupError(f"A bus's timeout cannot be {timeout!r}. Give seconds, above 0.")
        self.bootstrap_servers = bootstrap_servers
        self.database = database
        self.timeout = timeout
        self._connection: Any = None
        self._connecting = threading.Lock()

    def open(self, name: str) -> "FlussLog":
        import pyarrow

        fluss, connection = self._fluss, self._connect()
        path = fluss.TablePath(self.database, checked_name(name))
        text, number = pyarrow.string(), pyarrow.int32()
        columns = dict.fromkeys(("id", "stream", "kind", "role", "turn"), text)
        schema = pyarrow.schema(
            {**columns, "time": pyarrow.float64(), "part": number, "parts": number, "json": text}
        )

        deadline = time.monotonic() + self.timeout * 0.8

        async def create() -> FlussLog:
            admin = connection.get_admin()
            table = fluss.TableDescriptor(fluss.Schema(schema), bucket_count=1)
            while True:
                try:
                    await admin.create_database(self.database, ignore_if_exists=True)
                    await admin.create_table(path, table, ignore_if_exists=True)
                    break
                except fluss.FlussError as error:
                    # In spite of `ignore_if_exists`, this is how the loser of a race to create either fails.
                    raced = error.error_code == fluss.ErrorCode.UNKNOWN_SERVER_ERROR
                    if not raced or time.monotonic() > deadline:
                        raise
                await asyncio.sleep(0.1)

            async def end() -> int:
                return int((await admin.list_offsets(path, [0], fluss.OffsetSpec.latest()))[0])

            # A new table has no leader for a moment. Giving up before `call` does keeps the client's reason.
            while True:
                try:
                    opened = await connection.get_table(path)
                    await end()
                    return FlussLog(self, f"{self.database}.{name}", opened, schema, end)
                except fluss.FlussError as error:
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"{_first_line(error)}. {_TABLET}") from None
                await asyncio.sleep(0.1)

        return self.call(f"open the table {self.database}.{name}", create)

    def close(self) -> None:
        with self._connecting:
            connection, self._connection = self._connection, None
        if connection:
            with suppress(InfrastructureError):
                self.call("close", connection.close, 2.0)

    def call(self, doing: str, work: Callable[[], Awaitable[T]], timeout: float = 0.0) -> T:
        """Waits for the client, whose API is asynchronous, from any thread."""
        timeout = timeout or self.timeout

        async def bounded() -> T:
            return await asyncio.wait_for(work(), timeout)

        try:
            return asyncio.run_coroutine_threadsafe(bounded(), private_loop()).result()
        except self._lost as error:
            # The connection may now be out of step with the server, so the next log to open gets a new one.
            self._connection = None
            cause = _first_line(error) or f"no answer within {timeout:g} s"
            raise InfrastructureError(
                f"Fluss at {self.bootstrap_servers} failed to {doing}: {cause}."
            ) from None

    def _connect(self) -> Any:
        with self._connecting:
            if (connection := self._connection) is None:
                config = {
                    "bootstrap.servers": self.bootstrap_servers,
                    "connect-timeout": "5000",
                    "writer.batch-timeout-ms": "2",
                    "writer.buffer.wait-timeout-ms": str(int(self.timeout * 1000)),
                }
                try:
                    self._connection = connection = self.call(
                        "connect",
                        lambda: self._fluss.FlussConnection.create(self._fluss.Config(config)),
                        min(self.timeout, _CONNECT_TIMEOUT),
                    )
                except InfrastructureError as error:
                    raise SetupError(
                        f"{error} Start the server or correct its HOST:PORT, or use the embedded bus."
                    ) from None
            return connection


class FlussLog:
    def __init__(
        self, bus: FlussEventBus, name: str, table: Any, schema: Any, end: Callable[[], Awaitable[int]]
    ) -> None:
        self.bus, self.name, self.table = bus, name, table
        self._schema, self._end = schema, end
        self._writer = table.new_append().create_writer()

    def append(self, *entries: Entry) -> None:
        import pyarrow

        batches: list[list[dict[str, Any]]] = []
        room = 0
        for row in (row for entry in entries for row in _rows(entry)):
            if (room := room - len(row["json"])) < 0:
                batches.append([])
                room = _PART - len(row["json"])
            batches[-1].append(row)
        for rows in batches:
            self._write(pyarrow.RecordBatch.from_pylist(rows, self._schema))

    def reader(self, streams: Collection[Stream] = STREAMS) -> "FlussReader":
        return FlussReader(self, OnceEach(streams))

    def end(self) -> int:
        """The offset that the next row will get."""
        return self.bus.call(f"read {self.name}", self._end)

    def _write(self, batch: Any) -> None:
        self.bus.call(f"write to {self.name}", lambda: self._writer.write_arrow_batch(batch).wait())


class FlussReader:
    def __init__(self, log: FlussLog, is_new: OnceEach) -> None:
        self._log, self._is_new = log, is_new
        self._doing = f"read {log.name}"
        self._scanner = log.bus.call(self._doing, self._subscribe)
        self._offset = 0
        self._heard = -_QUIET
        self._parts: dict[str, dict[int, str]] = defaultdict(dict)

    def poll(self, timeout: float = 0.0) -> list[Entry]:
        deadline, entries, end = time.monotonic() + timeout, [], 0
        while True:
            if time.monotonic() - self._heard >= _QUIET and self._offset >= end:
                end, self._heard = self._log.end(), time.monotonic()
            wait = 1.0 if self._offset < end else min(max(deadline - time.monotonic(), 0.0), 1.0)
            entries += self._fetch(wait)
            if self._offset >= end and (entries or time.monotonic() >= deadline):
                return entries
            if self._offset < end and time.monotonic() - self._heard > self._log.bus.timeout:
                raise InfrastructureError(f"Fluss stopped sending the rows of {self._log.name}.")

    async def _subscribe(self) -> Any:
        scanner = await self._log.table.new_scan().create_record_batch_log_scanner()
        scanner.subscribe(0, -2)  # from the earliest offset
        return scanner

    def _fetch(self, wait: float) -> list[Entry]:
        bus, entries = self._log.bus, []
        patience = bus.timeout + wait
        for found in bus.call(
            self._doing, lambda: self._scanner.poll_record_batch(int(wait * 1000)), patience
        ):
            self._offset, self._heard = found.last_offset + 1, time.monotonic()
            for row in found.batch.to_pylist():
                (parts := self._parts[row["id"]])[row["part"]] = row["json"]
                if len(parts) == row["parts"]:
                    del self._parts[row["id"]]
                    text = "".join(part for _, part in sorted(parts.items()))
                    entries.append(decode(text, f"The entry {row['id']} of {self._log.name}"))
        return list(filter(self._is_new, entries))


def _first_line(error: Exception) -> str:
    """The server's errors go on with a stack trace."""
    return str(error).partition("\n")[0].rstrip(".")


def _rows(entry: Entry) -> list[dict[str, Any]]:
    text = encode(entry)
    parts = [text[start : start + _PART] for start in range(0, len(text), _PART)]
    about = {key: getattr(entry, key) for key in ("id", "stream", "kind", "role", "turn", "time")}
    return [{**about, "part": number, "parts": len(parts), "json": part} for number, part in enumerate(parts)]
