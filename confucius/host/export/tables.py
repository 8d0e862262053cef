"""Rows to Parquet or JSONL, by the file's name. Few are in memory at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.store.files import replacing
from confucius.text import well_formed

ROW_VERSION = 1
_ROW_GROUP_BYTES = 16 << 20


def write_rows(out: Path, rows: Iterable[Json], columns: Callable[[Any], Json]) -> None:
    """`columns` types the format's own, given pyarrow. Unless `rows` comes to its end, `out` stays as it was."""
    if out.suffix.lower() == ".jsonl":
        write_lines(out, rows)
    elif out.suffix.lower() == ".parquet":
        _write_parquet(out, rows, columns)
    else:
        raise SetupError(f"The name {out} gives no file type. End it in .parquet or .jsonl.")


def write_lines(out: Path, rows: Iterable[Json]) -> None:
    with replacing(out) as file:
        file.writelines(as_json(row) + "\n" for row in rows)


def as_json(value: object) -> str:
    """ASCII, so that no reader finds a line end in it, and without the lone surrogates that Arrow refuses."""
    text = json.dumps(value, separators=(",", ":"))
    if "\\ud" not in text:
        return text
    return json.dumps(json.loads(well_formed(json.dumps(value, ensure_ascii=False))), separators=(",", ":"))


def _write_parquet(out: Path, rows: Iterable[Json], columns: Callable[[Any], Json]) -> None:
    import pyarrow
    from pyarrow import parquet

    shared = dict.fromkeys(("task_id", "role", "model", "status", "stop_reason"), pyarrow.string())
    shared |= dict.fromkeys(("rollout", "segment", "version"), pyarrow.int32())
    shared |= dict.fromkeys(("reward", "base_reward"), pyarrow.float64())
    shared |= {"resolved": pyarrow.bool_(), "flags": pyarrow.list_(pyarrow.string())}
    shared["reward_parts"] = pyarrow.json_()  # Hugging Face's datasets cannot read a map
    schema = pyarrow.schema(shared | columns(pyarrow))
    # Tool arguments differ from row to row, so a struct would give each call every other call's keys.
    free_form = [field.name for field in schema if field.type == pyarrow.list_(pyarrow.json_())]
    plain = pyarrow.schema(
        field.with_type(pyarrow.list_(pyarrow.string())) if field.name in free_form else field
        for field in schema
    )

    def row_groups() -> Iterator[list[Any]]:
        batches, size = [], 0
        for row in rows:
            texts = {key: well_formed(value) for key, value in row.items() if isinstance(value, str)}
            encoded: Json = {name: list(map(as_json, row[name])) for name in free_form}
            encoded["reward_parts"] = as_json(row["reward_parts"])
            batches.append(pyarrow.RecordBatch.from_pylist([row | texts | encoded], plain))
            if (size := size + batches[-1].nbytes) > _ROW_GROUP_BYTES:
                yield batches
                batches, size = [], 0
        if batches:
            yield batches

    with replacing(out) as file, parquet.ParquetWriter(file.buffer, schema, compression="zstd") as writer:
        for batches in row_groups():
            writer.write_table(pyarrow.Table.from_batches(batches).cast(schema))
