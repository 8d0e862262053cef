"""Rows from a JSON, JSONL, CSV or Parquet file, as a stream. An oversize row is never read whole."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host.tasks.rows import ID, Row, brief, column
from confucius.text import encoding_of, printable, stray_byte

ROW_LIMIT = 64_000_000  # characters

_CHUNK = 1 << 18
_SAMPLE = 16 << 20  # a CSV file's encoding is told from this much
_STARTS_AS_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*([\[{]|\Z)")  # in any form of Unicode
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a]*")
_FORMATS = "JSONL, JSON, CSV or Parquet"
# Not every dataset's rows have an id.
_OF_A_ROW = {ID, "problem_statement", "responses_create_params", "resolved_issues"}
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_HOLDS_ROWS = re.compile(r"\{[^{]{0,200}[:\[]\s*\{")


def read_rows(path: Path, name: str = "") -> Iterator[Row]:
    """The content decides the format. Line ends inside values are kept."""
    name = printable(name or str(path))
    try:
        with path.open("rb") as raw:
            file: io.BufferedIOBase = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = file.read(_CHUNK)
            if head.startswith(b"PAR1"):
                yield from _parquet(
                    raw if file is raw and raw.seekable() else io.BytesIO(head + file.read()), name
                )
            elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise SetupError(f"{name} is a workbook or an archive. Save its rows as {_FORMATS}.")
            elif _STARTS_AS_JSON.match(head):
                yield from _json(_texts(head, file, json.detect_encoding(head), name), name)
            else:
                head += file.read(_SAMPLE)
                yield from _csv(_lines(_texts(head, file, encoding_of(head, name), name), name), name)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"Cannot read {name}: {cause}. Check the path and the file.") from None


def _texts(data: bytes, file: io.BufferedIOBase, encoding: str, name: str) -> Iterator[str]:
    """`data` and the rest of the file, in pieces."""
    decoder, lines, first = codecs.getincrementaldecoder(encoding)(), 0, True
    while data:
        following = file.read(_CHUNK) + file.readline(_CHUNK)  # a row that is cut would be parsed twice
        try:
            text = decoder.decode(data, not following)
        except UnicodeDecodeError as error:
            raise stray_byte(error, name, encoding, lines) from None
        if first:
            text = (text if following or "\n" in text else text.replace("\r", "\n")).lstrip("\ufeff")
        data, lines, first = following, lines + _line_ends(text, 0, len(text)), False
        yield text


def _json(texts: Iterator[str], name: str) -> Iterator[Row]:
    """Objects one after another, bare or in a list, so JSON and JSONL are one case."""
    decoder = json.JSONDecoder(strict=False, parse_float=str)  # version 1.10 is not 1.1
    text, position, counted, line, in_list = "", 0, 0, 1, False
    while True:
        position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        line, counted = line + _line_ends(text, counted, position), position
        if position == len(text) and (more := next(texts, "")):
            text, position, counted = more, 0, 0
            continue
        if text[position : position + 1] == "[]"[in_list]:
            position, in_list = position + 1, not in_list
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply or too long a number").removesuffix(" at")
            at, rest = getattr(error, "pos", counted), len(text) - counted
            if cause.startswith("Unterminated") or at > len(text) - 16:  # the piece may end inside the row
                wrapper = not in_list and _HOLDS_ROWS.match(text, counted)
                if more := _at_least(texts, max(1, min(rest, ROW_LIMIT - rest) if not wrapper else rest)):
                    _check_size(f"{name}, line {line}", rest // 8 if wrapper else rest, whole=False)
                    text, position, counted = text[counted:] + more, 0, 0
                    continue
                if not rest:
                    break
            # A cut line shows only on the next one, where the parser meets the next row.
            later = f" on line {line + lines}" if (lines := text.count("\n", counted, at)) else ""
            raise SetupError(f"{name}, line {line}: not valid JSON ({cause}{later}). Fix that row.") from None
        size = position - counted
        for label, values in [("", value)] if in_list else _unwrapped(value):
            where = f"{name}, line {line}{label}"
            _check_size(where, len(str(values)) if label and size > ROW_LIMIT else size)
            yield Row(where, values)
    if in_list:
        raise SetupError(f"{name} ends before its list does, so rows may be missing. Copy it again.")


def _line_ends(text: str, start: int, end: int) -> int:
    """Over long lines, `find` is many times faster than `count`."""
    for found in range(64):
        if not (start := text.find("\n", start, end) + 1):
            return found
    return 64 + text.count("\n", start, end)


def _at_least(texts: Iterator[str], size: int) -> str:
    pieces = []
    while size > 0 and (piece := next(texts, None)) is not None:
        pieces.append(piece)
        size -= len(piece)
    return "".join(pieces)


def _unwrapped(value: Any) -> list[tuple[str, Any]]:
    """A row as it is, else the rows of an object that keys them by id or holds them in one list."""
    if isinstance(value, dict) and value and _OF_A_ROW.isdisjoint(map(column, value)):
        if all(isinstance(row, dict) for row in value.values()):
            return [(f", entry {brief(key)}", {ID: key} | row) for key, row in value.items()]
        lists = [rows for rows in value.values() if isinstance(rows, list) and rows]
        if len(lists := [rows for rows in lists if isinstance(rows[0], dict)]) == 1:
            return [(f", entry {number}", row) for number, row in enumerate(lists[0], 1)]
    return [("", value)]


def _lines(texts: Iterator[str], name: str) -> Iterator[str]:
    rest, number = "", 1
    while text := _at_least(texts, max(1, min(len(rest), ROW_LIMIT - len(rest)))):
        _check_size(f"{name}, line {number}", len(rest), whole=False)
        *lines, rest = _LINE.findall(rest + text)
        number += len(lines)
        yield from lines
    yield rest


def _csv(lines: Iterator[str], name: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), ROW_LIMIT))
    skipped, header, delimiter = _header(lines, name)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        where = f"{name}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise SetupError(f"{where}: not valid CSV ({error}). Check that row's quotes.") from None
        if not "".join(cells).strip() or list(map(column, cells)) == header:
            continue
        if "".join(cells[len(header) :]).strip():
            raise SetupError(
                f"{where}: {len(cells)} cells under {len(header)} column names. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        _check_size(where, sum(map(len, cells)))
        yield Row(where, dict(zip(header, cells, strict=False)))


def _header(lines: Iterator[str], name: str) -> tuple[int, list[str], str]:
    """Reads up to the line that names the columns. A title may stand above it."""
    for number in range(1, 21):
        line = next(lines, "").replace("\0", "")
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if ID in (header := list(map(column, cells))) and len(header) > 1:
                if twice := [key for key in header if key and header.count(key) > 1]:
                    raise SetupError(f"{name}, line {number}: two columns are {brief(twice[0])}. Remove one.")
                return number, header, delimiter
    raise SetupError(
        f"{name}, line 1: it starts neither with JSON nor with a CSV header that has {ID}. Give {_FORMATS}."
    )


def _parquet(file: io.BufferedIOBase, name: str) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_CHUNK, pre_buffer=False)
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            # A character takes at most four bytes, and some row is at least of the mean size.
            _check_size(f"{name}, a row", group.total_byte_size // (group.num_rows or 1) // 4, whole=False)
        batches = table.iter_batches(32, use_threads=False)
        for number, values in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            where = f"{name}, row {number}"
            _check_size(where, sum(len(value) for value in values.values() if isinstance(value, str)))
            yield Row(where, values)
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise SetupError(
            f"{name} is not a whole Parquet file ({printable(str(error)):.200}). Copy it again."
        ) from None


def _check_size(where: str, size: int, whole: bool = True) -> None:
    if size > ROW_LIMIT:
        known = f"{size:,}" if whole else f"at least {size:,}"
        raise SetupError(f"{where}: the row has {known} characters, over {ROW_LIMIT:,}. Shorten it.")
