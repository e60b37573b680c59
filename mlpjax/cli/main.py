"""The `mlpjax` command. Nothing heavy is imported until a command runs."""

import contextlib
import gc
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

import platformdirs
import typer

from mlpjax.base.errors import InputError
from mlpjax.cli.compare import compare
from mlpjax.cli.describe import describe
from mlpjax.cli.explore import explore
from mlpjax.cli.fit import fit
from mlpjax.cli.options import option, takes
from mlpjax.cli.predict import export, predict
from mlpjax.cli.report import report

CACHE_BYTES = 500_000_000
OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""Tracing makes millions of objects. At Python's usual 700, collecting them takes seconds."""
DAMAGED_ENTRY = r"Error reading persistent compilation cache entry for '([\w.-]+)'"
CLUSTER = {
    "coordinator": option(str, "HOST:PORT", "Share a study with other processes."),
    "processes": option(int, "COUNT", "How many there are."),
    "process": option(int, "NUMBER", "This one, from 0."),
    "launcher": option(str, "NAME", "Ask slurm, ompi, mpi4py or k8s for those three."),
}

app = typer.Typer(
    help="A laboratory for small multilayer perceptrons: optimizers and loss landscapes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (compare, explore, fit, predict, export, describe, report):
    app.command()(command)


@app.callback()
@takes(CLUSTER)
def _prepare(context: typer.Context, **cluster: Any) -> None:
    if context.invoked_subcommand not in ("compare", "explore", "fit"):  # the rest train nothing
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if cluster:
        from mlpjax.engine import connect

        connect(**cluster)


def main() -> None:
    """Run a command. A user's mistake gives one sentence and exit status 2."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes 75% of each GPU
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    _keep_compilations()
    try:
        app()
    except InputError as error:
        print(f"mlpjax: {error}", file=sys.stderr)
        _leave(2)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        print(f"mlpjax: {error.strerror or error}{place}.", file=sys.stderr)
        _leave(1)
    except SystemExit as end:
        if end.code and isinstance(end.code, int):
            _leave(end.code)
        raise


def _leave(status: int) -> NoReturn:
    """Fail at once. JAX would first wait for the other processes, while they wait for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _keep_compilations() -> None:
    """Give JAX a bounded cache for this user, unless the user has set one up."""
    default = platformdirs.user_cache_dir("mlpjax")
    if not (folder := os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", default)):
        # XLA would take the empty name for the working folder, and keep its GPU tuning there.
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _mend_cache(Path(folder))


def _mend_cache(cache: Path) -> None:
    """A kill or a full disk can leave an entry cut short, or without its date. JAX replaces
    neither: it would warn about the first at each use, and about the second at each write."""
    with contextlib.suppress(OSError):
        names = set(os.listdir(cache))
        dates = {name.removesuffix("cache") + "atime" for name in names if name.endswith("-cache")}
        for date in dates - names:
            (cache / date).touch()

    def drop_or_show(message: Any, *details: Any) -> None:
        if not (damaged := re.match(DAMAGED_ENTRY, str(message))):
            return show(message, *details)
        for entry in cache.glob(f"{damaged[1]}-*-cache"):  # JAX now compiles it, and stores that
            with contextlib.suppress(OSError):
                entry.unlink()

    show, warnings.showwarning = warnings.showwarning, drop_or_show  # type: ignore[assignment]
    warnings.filterwarnings("always", DAMAGED_ENTRY)
