"""The file format: exact round trips, and a plain message for any file that is not one."""

import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

from mlpjax import InputError
from mlpjax.base.archive import FORMAT_VERSION, read_archive, write_archive
from mlpjax.optim import State


@pytest.fixture
def path(tmp_path):
    return tmp_path / "folder" / "stored.npz"


def test_plain_values_come_back_as_they_were(path):
    value = {"a": [1, 2.5, None, True, "é"], 3: (float("inf"), ()), (1, "b"): {"array": "x"}}
    write_archive(str(path), value)
    assert read_archive(str(path)) == value


@pytest.mark.parametrize(
    "value",
    [
        np.arange(12.0).reshape(3, 4).T[::2],
        np.array(["budget", "target"]),
        np.array([np.nan, -np.inf], np.float32),
        np.zeros((0, 2), np.int8),
        np.float32(0.1),
        np.float64(np.nan),
        np.uint32(2**32 - 1),
        np.bool_(True),
    ],
)
def test_arrays_and_scalars_keep_their_types(path, value):
    write_archive(path, value)
    found = read_archive(path)
    assert type(found) is type(value)
    np.testing.assert_array_equal(found, value, strict=True)


def test_records_come_back_as_records(path):
    write_archive(path, State({"w": jnp.asarray(np.ones(2))}, np.int32(4)))
    found = read_archive(path)
    assert (type(found), found.count, found.params["w"].tolist()) == (State, 4, [1, 1])


@pytest.mark.parametrize("value", [object(), print, np.array([{}]), {1, 2}])
def test_a_refused_value_leaves_the_old_file(path, value):
    write_archive(path, 1)
    with pytest.raises(InputError, match="cannot be stored"):
        write_archive(path, [value])
    assert read_archive(path) == 1
    assert list(path.parent.iterdir()) == [path]


def test_a_file_cut_anywhere_is_called_damaged(path):
    write_archive(path, {"w": np.arange(50.0)})
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            read_archive(path)


def test_a_wrong_byte_is_noticed_or_harmless(path):
    write_archive(path, np.arange(5.0))
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            assert read_archive(path).tolist() == [0, 1, 2, 3, 4]
        except InputError as error:
            assert "damaged" in str(error)


def test_missing_foreign_and_newer_files(tmp_path):
    path = tmp_path / "other.npz"
    with pytest.raises(InputError, match="no file"):
        read_archive(path)
    for arrays in ({"w": np.ones(3)}, {"header": np.ones(3)}, {"header": np.array([{}])}):
        np.savez(path, **arrays)
        with pytest.raises(InputError, match="not written by mlpjax"):
            read_archive(path)
    np.savez(path, header=json.dumps({"format": "mlpjax", "version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="upgrade"):
        read_archive(path)


def test_threads_read_at_once_while_garbage_is_collected(path):
    write_archive(path, [np.arange(3)] * 20)
    thresholds = gc.get_threshold()

    def read(depth):  # the fault needs stacks of different depths
        return read(depth - 1) if depth else read_archive(path)

    gc.callbacks.append(lambda *_: time.sleep(1e-5))  # lets other threads in, as a finaliser may
    gc.set_threshold(20, 10**9, 10**9)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(read, list(range(8)) * 8))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    np.testing.assert_array_equal(found, np.tile(np.arange(3), (64, 20, 1)))
