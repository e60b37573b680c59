"""The one file format: a NumPy `.npz` archive with a JSON header, and no pickle."""

import contextlib
import dataclasses
import json
import os
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from mlpjax.base.errors import InputError
from mlpjax.base.files import replacing
from mlpjax.base.trees import RECORDS

FORMAT_VERSION = 3
_MIGRATIONS: dict[str, dict[int, Callable[..., Any]]] = {}
_SIGNATURE = '{"format": "mlpjax"'.encode("utf-32-le")
_SIGNATURE_WITHIN = 512  # bytes: the header is the first entry, and is not compressed
_READING = threading.Lock()
# What zipfile, NumPy and the decoder raise, depending on which bytes are wrong.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write_archive(path: str | os.PathLike, value: Any, *, overwrite: bool = True) -> None:
    """Store a tree of records, containers and arrays. A crash leaves the old file or the new.

    Without `overwrite`, only an empty file or an archive of the same kind of thing is replaced.
    """
    arrays: dict[str, Any] = {}
    header = {"format": "mlpjax", "version": FORMAT_VERSION, "value": _encode(value, arrays)}
    path = Path(path)
    if not overwrite and path.is_file() and path.stat().st_size:
        _require_same_kind(path, header["value"])
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


@contextlib.contextmanager
def arrays_in(file: BinaryIO) -> Iterator[Any]:
    """A `.npz` file's arrays by name, for one thread at a time.

    NumPy reads their headers with Python's parser, which on 3.11 can fail if two threads use it.
    """
    with _READING, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        yield arrays


def is_archive(path: Path) -> bool:
    """Whether mlpjax wrote this file, even if it has since been cut short."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(_SIGNATURE_WITHIN)


def require_own_archive(path: Path) -> None:
    """Refuse to replace anything but an archive or an empty file."""
    if path.exists() and path.stat().st_size and not is_archive(path):
        raise InputError(f"{path} exists, and mlpjax did not write it; move it elsewhere first.")


def _require_same_kind(path: Path, new: Any) -> None:
    advice = "choose another path, or give overwrite=True"
    try:
        with path.open("rb") as file, arrays_in(file) as arrays:
            header = json.loads(arrays["header"].item())
        old, readable = header["value"], header["version"] <= FORMAT_VERSION
    except _DAMAGE:
        readable = False
    if not readable:
        raise InputError(f"{path} exists, and is no file that this mlpjax can open; {advice}.")
    if lost := _kinds(old) - _kinds(new):
        raise InputError(f"{path} holds another kind of thing ({min(lost)}); {advice}.")


def _kinds(node: Any) -> set[str]:
    """What an encoded value is: a record, or plain values and the outermost records among them."""
    if isinstance(node, dict) and "record" in node:
        return {node["record"]}
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return {"plain values"}.union(*map(_kinds, parts))


def read_archive(path: str | os.PathLike) -> Any:
    """Read back what `write_archive` stored."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with path.open("rb") as file, arrays_in(file) as arrays:
            header = json.loads(arrays["header"].item())
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this mlpjax reads up to "
                    f"{FORMAT_VERSION}; upgrade mlpjax to open it."
                )
            return _decode(header["value"], arrays, header["version"])
    except (InputError, PermissionError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or was not written by mlpjax.") from error


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.number | np.bool_):  # a resumed state needs its exact types
        return {"scalar": value.item(), "dtype": value.dtype.name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_encode(item, arrays) for item in value]}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(part, arrays) for part in pair] for pair in value.items()]}
    if dataclasses.is_dataclass(value) and type(value) in RECORDS.values():
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return {"record": type(value).__name__, "fields": fields}
    raise InputError(
        f"A {type(value).__name__} cannot be stored; use dicts, lists and tuples of arrays."
    )


def migrate(name: str, up_to: int, build: Callable[..., Any]) -> None:
    """Say how to open a record that has changed, or is gone, since format version `up_to`.

    In such files `build` stands in for the class called `name`: it is given the stored fields as
    keywords, and returns what the record is today.
    """
    _MIGRATIONS.setdefault(name, {})[up_to] = build


def _decode(node: Any, arrays: Mapping[str, np.ndarray], version: int) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, arrays, version)

    match node:
        case {"array": name}:
            return arrays[name]
        case {"scalar": number, "dtype": dtype}:
            return np.dtype(dtype).type(number)
        case {"list": items}:
            return [decode(item) for item in items]
        case {"tuple": items}:
            return tuple(decode(item) for item in items)
        case {"dict": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"record": name, "fields": fields}:
            changes = [up_to for up_to in _MIGRATIONS.get(name, ()) if up_to >= version]
            build = _MIGRATIONS[name][min(changes)] if changes else RECORDS[name]
            return build(**{key: decode(item) for key, item in fields.items()})
    return node
