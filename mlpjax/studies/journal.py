"""A folder of checkpoints, from which an interrupted study goes on where it stopped."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

from mlpjax.base.archive import is_archive, read_archive, require_own_archive, write_archive
from mlpjax.base.errors import InputError
from mlpjax.base.files import PARTIAL
from mlpjax.base.stored_models import as_plain, from_plain
from mlpjax.engine import Run, train_many
from mlpjax.engine.checkpoints import CheckpointError, digest
from mlpjax.engine.hosts import everywhere, same_everywhere
from mlpjax.studies.metadata import plain
from mlpjax.studies.subject import Subject

T = TypeVar("T")

LAYOUT = 2
"""Which pieces a study has. Those of another layout are computed again."""
ORIGIN = "origin"
"""The piece that says which study the others belong to."""


class OtherStudyError(InputError):
    """The folder holds the checkpoints of a study with other data or settings."""


class Journal:
    """Keeps a study's pieces by name; without a folder, it keeps nothing.

    The pieces are scratch work: one that is damaged or out of date is computed again.
    """

    def __init__(
        self, folder: str | os.PathLike | None, settings: dict[str, Any], subject: Subject
    ) -> None:
        self.folder = None if folder is None else _pieces_in(Path(folder).expanduser())
        self.like = subject.start(0, 0)
        given = {name: value for name, value in plain(settings).items() if name != "data"}
        data = subject.digest()
        if jax.process_count() > 1 and not same_everywhere(
            digest((data, repr(sorted(given.items()))))
        ):
            raise InputError("The processes were given different tables or settings.")
        if self.folder is None:
            return
        origin = given | {"processes": jax.process_count(), "data": data, "layout": LAYOUT}
        found = _origin(self._file(ORIGIN))
        if found is not None and found.get("layout") != LAYOUT:
            # Compare only the settings that the earlier release stored. Skip the data, which it
            # may have split differently, and `rounds`, which had another default.
            names = [name for name in found if name not in ("data", "rounds")]
            cause = _difference(found, found | {name: origin.get(name) for name in names})
        else:
            cause = _difference(found or origin, origin)
        if not everywhere(not cause):
            raise OtherStudyError(
                f"The checkpoints in {folder} are from another study "
                f"({cause or 'on another process'}); use the same settings, or another folder."
            )
        if found != origin:  # or leftover pieces would be taken for this study's
            _remove_pieces(self.folder)
            write_archive(self._file(ORIGIN), origin)

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """The piece as it was stored; or else compute it, and store it."""
        if self.folder is None:
            return compute()
        # Processes compute a piece together, so all must skip it or none.
        if everywhere((value := _read(self._file(name))) is not None):
            return from_plain(value, self.like, required=False)
        write_archive(self._file(name), as_plain(value := compute()))
        return value

    def train(self, name: str, **job: Any) -> Run:
        """`train_many`, with a checkpoint among the pieces."""
        return train_with_scratch(job, self.folder and self._file(name))

    def _file(self, name: str) -> Path:
        require_own_archive(file := Path(self.folder or "", f"{name}.npz"))
        return file


def train_with_scratch(job: dict[str, Any], file: Path | None) -> Run:
    """`train_many` with a checkpoint that is replaced if it is damaged or out of date."""
    try:
        return train_many(**job, checkpoint=file)
    except CheckpointError as error:
        error.path.unlink(missing_ok=True)
    return train_many(**job, checkpoint=file)


def unfinished_settings(folder: Path) -> dict[str, Any] | None:
    """The settings of the study that has its checkpoints in this folder, if one has."""
    origin = _origin(_pieces_in(folder) / f"{ORIGIN}.npz")
    return origin and {name: value for name, value in origin.items() if name != "data"}


def task_folder(folder: str | os.PathLike, number: int) -> Path:
    """The first task uses the folder itself, so that another study's checkpoints are noticed."""
    return Path(folder, f"table-{number + 1}" if number else "")


def discard(folder: Path) -> None:
    """Remove a study's checkpoints. Any other file stays, and so do the folders that hold it."""
    for pieces in [*folder.glob("table-[0-9]*/pieces-[0-9]*"), *folder.glob("pieces-[0-9]*")]:
        _remove_pieces(pieces)
        with contextlib.suppress(OSError):  # they are not empty
            pieces.rmdir()
            pieces.parent.rmdir()


def _pieces_in(folder: Path) -> Path:
    return folder / f"pieces-{jax.process_index()}"  # the disk may be shared


def _remove_pieces(pieces: Path) -> None:
    """The origin goes last, so that a kill leaves no piece without it."""
    for file in sorted(pieces.glob("*"), key=lambda file: file.stem == ORIGIN):
        if PARTIAL.fullmatch(file.name) or is_archive(file):
            file.unlink()


def _origin(file: Path) -> dict[str, Any] | None:
    found = _read(file)
    return found if isinstance(found, dict) and isinstance(found.get("data"), str) else None


def _read(file: Path) -> Any:
    with contextlib.suppress(InputError):
        return read_archive(file)


def _difference(found: dict[str, Any], wanted: dict[str, Any]) -> str:
    changed = [name for name in found | wanted if found.get(name) != wanted.get(name)]
    if changed == ["data"]:  # other settings change the rows too, and are then the cause
        return "the data have changed"
    return "; ".join(f"{n} was {found.get(n)}, not {wanted.get(n)}" for n in changed if n != "data")
