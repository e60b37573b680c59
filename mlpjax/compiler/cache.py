"""Kernels on disk, beside XLA's programs. Only those that the referee has passed are kept."""

import contextlib
import functools
import hashlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import llvmlite
import numpy as np

from mlpjax.base.archive import arrays_in
from mlpjax.compiler.cpu import Binary
from mlpjax.compiler.program import Block, Var

MOST_BYTES = 200_000_000
"""Beyond this, the kernels that have gone unused for longest are removed."""
DIGEST_BYTES = 32
"""A file is an archive of NumPy's, after its SHA-256."""
CHOICES = {b"kernel": True, b"XLA": False}


def path_for(program: Block, target: Any) -> Path | None:
    """Where this kernel is kept, if JAX has been given a folder for its own cache."""
    config: Any = jax.config
    if not (config.jax_enable_compilation_cache and config.jax_compilation_cache_dir):
        return None
    digest = hashlib.sha256(_compiler_digest() + repr(target).encode())
    for part in _description(program, {}):
        digest.update(part)
    return Path(config.jax_compilation_cache_dir) / "kernels" / f"{digest.hexdigest()}.bin"


def read(path: Path) -> Binary | None:
    """A kernel, unless it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:DIGEST_BYTES] != hashlib.sha256(archive := content[DIGEST_BYTES:]).digest():
        return None
    with contextlib.suppress(OSError):  # the cache may be read-only
        path.touch()
    with arrays_in(io.BytesIO(archive)) as stored:
        code, (scratch, shared), inputs, outputs, *constants = stored.values()
    places = inputs.tolist(), outputs.tolist()
    return Binary(code.tobytes(), constants, int(scratch), *places, int(shared))


def write(path: Path, binary: Binary) -> None:
    """Keep a kernel. A cache that cannot be written only costs time."""
    fields = (
        np.frombuffer(binary.code, np.uint8),
        (binary.scratch_bytes, binary.shared_bytes),
        binary.inputs,
        binary.outputs,
    )
    np.savez(archive := io.BytesIO(), *fields, *binary.constants)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".bin", delete=False) as file:
            file.write(hashlib.sha256(archive.getvalue()).digest() + archive.getvalue())
        Path(file.name).replace(path)
        total = 0
        for kept in sorted(path.parent.glob("*.bin"), key=lambda p: -p.stat().st_mtime):
            if (total := total + kept.stat().st_size) > MOST_BYTES:
                kept.unlink()


def read_choice(path: Path | None, race: str) -> bool | None:
    """Whether the kernel at a path was faster than XLA in the race of this name, if they ran it."""
    with contextlib.suppress(OSError):
        return CHOICES.get(path.with_suffix(f".{race}.bin").read_bytes()) if path else None
    return None


def write_choice(path: Path | None, race: str, faster: bool) -> None:
    """Keep the result of a race beside its kernel."""
    if path:
        with contextlib.suppress(OSError):
            path.with_suffix(f".{race}.bin").write_bytes(b"kernel" if faster else b"XLA")


@functools.cache
def _compiler_digest() -> bytes:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    text = b"".join(source.read_bytes() for source in sources)
    return hashlib.sha256(text + llvmlite.__version__.encode()).digest()


def _description(block: Block, numbers: dict[Var, int]) -> Iterator[bytes]:
    """All that a block computes. Variables are numbered as they appear."""

    def names(variables: list[Var]) -> Iterator[bytes]:
        for var in variables:
            if var not in numbers:
                numbers[var] = len(numbers)
                yield f"{var.shape}{var.dtype.char}{var.varying}".encode()
                yield b"" if var.value is None else var.value.tobytes()
        yield repr([numbers[var] for var in variables]).encode()

    yield from names(block.params)
    for op in block.ops:
        yield f"{op.name}{op.params}".encode()
        yield from names(op.inputs + op.outputs)
        for inner in op.blocks:
            yield from _description(inner, numbers)
    yield from names(block.results)
