"""Text from outside: files that people saved, and output that must not act on a terminal."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from confucius.errors import SetupError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def decode(data: bytes, name: str) -> str:
    """A file of a kind that has no fixed encoding, such as CSV, however an editor saved it."""
    return decode_strict(data, name, encoding_of(data, name))


def encoding_of(data: bytes, name: str) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, compat_names=False)
    if found["encoding"] == "cp1252":
        import logging

        # One stray byte in a UTF-8 file looks the same.
        logging.getLogger(__name__).warning("%s is not UTF-8, so it was read as Windows-1252.", name)
    return (found["encoding"] or "ascii").replace("ascii", "utf-8")


def decode_json(data: bytes, name: str) -> str:
    """JSON is UTF-8, -16 or -32 by its specification."""
    return decode_strict(data, name, json.detect_encoding(data))


def decode_strict(data: bytes, name: str, encoding: str = "utf-8") -> str:
    """A file whose encoding is known, as that of our own files is. A stray byte is an error."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise stray_byte(error, name, encoding) from None


def stray_byte(error: UnicodeDecodeError, name: str, encoding: str, lines_before: int = 0) -> SetupError:
    line = lines_before + error.object[: error.start].decode(encoding, "replace").count("\n") + 1
    return SetupError(
        f"{name}, line {line}: the byte 0x{error.object[error.start]:02X} is not valid "
        f"{error.encoding.upper()}. Correct that character, or save the file as UTF-8."
    )


def read_text(path: Path, decoder: Callable[[bytes, str], str] = decode) -> str:
    """A file's text, with LF line ends."""
    try:
        text = decoder(path.read_bytes(), printable(str(path)))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check the path and its mode.") from None
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def well_formed(text: str) -> str:
    """Text that can be encoded: JSON and file names can both carry lone surrogates."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str, width: int) -> str:
    words = " ".join(text.split())
    return words if len(words) <= width else words[: width - 3] + "..."


def without_escapes(text: str) -> str:
    """Text with its colour and cursor sequences removed."""
    return _ESCAPE_SEQUENCE.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Text that a terminal shows and never obeys. Tabs and line ends stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
