"""The pickle and msgpack loaders, judged by pickle, NumPy and msgpack themselves."""

import collections
import contextlib
import os
import pickle

import msgpack
import numpy as np
import pytest

from tensordb.codecs import msgpack_values, pickles
from tensordb.codecs.plain_data import Unsupported
from tensordb.codecs.plain_rows import RowLayout
from tensordb.core.errors import LimitError, RecordError
from tensordb.core.schema import NUMERIC_DTYPES, Schema
from tests.support import random_elements

PROTOCOLS = range(6)
RECONSTRUCT = np.zeros(1).__reduce__()[0]


class Reduced:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def through_pickle(value, protocol=4):
    return pickles.load(pickle.dumps(value, protocol))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_loads_unchanged(protocol):
    shared = [1, 2]
    value = {
        "numbers": [0, -1, 300, 2**31, -(2**70), 1.5, True, None],
        "texts": ("", "naïve 文字\n", b"", b"\x00\xff", bytearray(b"ab"), ()),
        "ordered": collections.OrderedDict(b=1, a=collections.defaultdict(list, c=[2])),
        7: [shared, shared],
    }
    assert through_pickle(value, protocol) == value
    assert through_pickle([{3}, frozenset([4])], protocol) == [[3], [4]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_keep_every_bit(protocol):
    rng = np.random.default_rng(protocol)
    for dtype in NUMERIC_DTYPES:
        base = random_elements(rng, dtype, (2, 3, 4))
        swapped = base.astype(base.dtype.newbyteorder())
        views = base, base.T, base.transpose(1, 0, 2), base[:, ::2], base[:0], base[0, 0, 0]
        for array in (*views, swapped):
            loaded = through_pickle(array, protocol)
            assert (loaded.dtype, loaded.shape) == (base.dtype, array.shape)
            assert loaded.tobytes() == array.astype(dtype).tobytes()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_of_text_and_objects(protocol):
    for kind in ("U", ">U3", "O"):
        array = np.array([["a", "文字", ""], ["b", "c", "def"]], kind).T
        assert through_pickle(array, protocol).tolist() == array.tolist()
    assert through_pickle([np.str_(""), np.bytes_(b"ab")], protocol) == ["", b"ab"]
    for odd in (np.zeros(2, "M8[s]"), np.zeros(2, "i4,O"), np.zeros(2, complex), 1j):
        assert isinstance(through_pickle(odd, protocol), Unsupported)


def test_python_2_strings():
    assert pickles.load(b"\x80\x02}q\x00U\x01aq\x01U\x02\xff\x00q\x02s.") == {"a": b"\xff\x00"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_code_is_refused_by_name_and_not_run(tmp_path, protocol):
    call = Reduced(os.mkdir, (str(tmp_path / "made"),))
    with pytest.raises(RecordError, match=r"posix\.mkdir, which is refused"):
        through_pickle(call, protocol)
    assert through_pickle([call], protocol)[0].what == "what posix.mkdir would make"
    assert not (tmp_path / "made").exists()


def doubled(times):
    value = (1,)
    for _ in range(times):
        value = (value, value)
    return value


def with_state(*state):
    return Reduced(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, *state))


@pytest.mark.parametrize(
    "value",
    [
        doubled(28),
        ["x" * 100_000] * 10_000,
        Reduced(bytearray, (1 << 40,)),
        Reduced(np.ndarray, ((1 << 20,), "O", b"A" * 64)),
        with_state((1,), np.dtype("O"), False, 5),
        with_state((1000,), np.dtype("O"), False, [1]),
        with_state((1 << 40, 0), np.dtype("f4"), False, b""),
        with_state((4,), np.dtype("f4"), False, b"abcd"),
    ],
    ids=range(8),
)
def test_costly_and_inconsistent_pickles_are_refused(value):
    with contextlib.suppress(RecordError, LimitError):
        assert isinstance(through_pickle(value), Unsupported)


def test_memo_numbers_depth_and_cycles():
    assert pickles.load(b"\x80\x02K\x07r\xff\xff\xff\x7f.") == 7
    cycle = []
    cycle.append(cycle)
    for data in (pickle.dumps(cycle), b"\x80\x02)" + b"\x85" * 50_000 + b"."):
        with pytest.raises(LimitError, match="nesting"):
            pickles.load(data)


def test_msgpack_arrays_with_and_without_the_bytes_type():
    array = np.array([[1.5, -0.0], [np.nan, 2]], ">f4")
    packed = {b"nd": True, b"type": ">f4", b"kind": b"", b"shape": (2, 2), b"data": array.tobytes()}
    scalar = {b"nd": False, b"type": "<i2", b"data": b"\x07\x00"}
    for modern in (True, False):
        data = msgpack.packb([packed, scalar, b"\xff", "é"], use_bin_type=modern)
        loaded, number, *rest = msgpack_values.load(data)
        assert loaded.tobytes() == array.astype("f4").tobytes()
        assert (number.dtype, number, rest) == (np.int16, 7, [b"\xff", "é"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damage_raises_only_our_errors():
    rng = np.random.default_rng(0)
    row = {"a": np.ones((2, 2), "f4"), "b": [1, 2], "c": {"d": ["x"]}, "e": [{"f": np.int8(1)}]}
    packed = {"a": {"nd": True, "type": "<u2", "shape": [1], "data": b"ab"}, "b": [1, [2], "c"]}
    seeds = [(pickles.load, pickle.dumps(row, protocol)) for protocol in (0, 2, 4, 5)]
    for load, seed in [*seeds, (msgpack_values.load, msgpack.packb(packed))]:
        sound = RowLayout([load(seed)], Schema(), complete=True)
        for _ in range(600):
            data = bytearray(seed)
            for at in rng.integers(len(data), size=rng.integers(1, 3)):
                data[at] = rng.choice([rng.integers(256), data[rng.integers(len(data))]])
            with contextlib.suppress(RecordError, LimitError):
                value = load(bytes(data))
                own = RowLayout([value, load(seed)], Schema(), complete=True)
                own.cells(value, own.schema)
                sound.cells(value, sound.schema)
