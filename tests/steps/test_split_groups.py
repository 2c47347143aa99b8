import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Column, TensorDBError, TensorDBWarning

pytestmark = pytest.mark.usefixtures("here")
PATIENTS = np.random.default_rng(0).integers(-200, 200, 2000)


def part(source, name="val", fraction=0.2, before=(), **options):
    steps = [*before, f'split("{name}", {fraction}, group=patient)']
    return tensordb.open(source, steps=steps, **options)


def patients(*args, **options):
    return {int(row["patient"]) for row in part(*args, **options)}


def test_every_row_is_in_the_part_of_its_group():
    np.savez("a.npz", patient=PATIENTS)
    train, val = patients("a.npz", "train"), patients("a.npz")
    assert not train & val
    assert len(part("a.npz", "train")) + len(part("a.npz")) == len(PATIENTS)
    assert 60 < len(val) < 100
    assert val < patients("a.npz", fraction=0.3)
    assert val != patients("a.npz", seed=1)
    assert (len(part("a.npz", fraction=0)), len(part("a.npz", fraction=1))) == (0, len(PATIENTS))


def test_a_group_stays_when_rows_are_added_removed_or_moved():
    np.savez("a.npz", patient=PATIENTS)
    np.savez("b.npz", patient=np.r_[1000:1100, PATIENTS[:100][::-1]])
    assert patients("b.npz") - set(range(1000, 1100)) == patients("a.npz") & set(PATIENTS[:100])
    assert patients("a.npz", before=['shuffle(buffer="all")', "repeat(2)"]) == patients("a.npz")


@pytest.mark.parametrize(
    ("dtype", "path"),
    [("int16", "a.parquet"), ("int32", "a.mindrecord"), ("float32", "a.npz"), ("U4", "a.jsonl")],
)
def test_a_group_stays_in_another_dtype_or_format(dtype, path):
    np.savez("first.npz", patient=PATIENTS)
    tensordb.write({"patient": PATIENTS.astype(dtype)}, path)
    assert patients(path) == patients("first.npz")


def test_classes_are_grouped_by_name():
    names, found = [f"p{number}" for number in range(40)], []
    for number, classes in enumerate((names, names[::-1])):
        schema = [Column("patient", "int32", classes=tuple(classes))]
        tensordb.write(tensordb.Batch({"patient": range(40)}, schema), f"{number}.parquet")
        found.append({classes[label] for label in patients(f"{number}.parquet")})
    tensordb.write({"patient": names}, "text.csv")
    assert found[0] == found[1] == {row["patient"] for row in part("text.csv")}


def test_the_parts_are_pinned():
    np.savez("a.npz", patient=np.arange(40), label=np.arange(40) % 3)
    assert sorted(patients("a.npz")) == [2, 6, 7, 10, 15, 16, 17, 22, 32, 39]
    assert sorted(patients("a.npz", seed=7)) == [12, 13, 14, 19, 23, 25, 32, 39]
    # These are the rows that version 0.1.0 gives.
    for step, rows in [
        ('split("val", 0.2)', [13, 16, 18, 20, 21, 23, 33, 38]),
        ('split("val", 0.2, label)', [13, 16, 18, 21, 23, 25, 33, 38]),
    ]:
        assert [row["patient"] for row in tensordb.open("a.npz", steps=[step], seed=7)] == rows


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_row_without_a_group_is_a_bad_row(missing):
    tensordb.write({"patient": [1.0, missing, 2.0]}, "a.parquet")
    with pytest.raises(TensorDBError, match=r"row 1.*has no group"):
        part("a.parquet")
    with pytest.warns(TensorDBWarning, match="skipped"):
        assert patients("a.parquet", fraction=1, on_error="skip") == {1, 2}


def test_an_empty_part_is_mentioned():
    np.savez("a.npz", patient=[3, 3])
    with pytest.warns(TensorDBWarning, match="the other part is empty"):
        part("a.npz")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("by=patient, group=patient", "cannot be combined"), ("group=x", "has no groups")],
)
def test_mistakes(arguments, cause):
    np.savez("a.npz", patient=[1], x=[[1, 2]])
    with pytest.raises(TensorDBError, match=cause):
        tensordb.open("a.npz", steps=[f'split("val", {arguments})'])


def test_a_decimal_is_in_the_group_of_its_number():
    np.savez("a.npz", patient=PATIENTS)
    pq.write_table(
        pa.table({"patient": pa.array(PATIENTS).cast(pa.decimal128(30, 8))}), "a.parquet"
    )
    assert {float(row["patient"]) for row in part("a.parquet")} == patients("a.npz")
