"""`preprocess`, `tokenize` and `lookup`, and how a job keeps track of the files that they read."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import TensorDBError
from tests.steps.running import encoded, identical, picture, run, through
from tests.support import tree

pytestmark = pytest.mark.usefixtures("here")
PIXELS = picture(np.random.default_rng(0), 41, 57)
STATS = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
CONFIGS = {
    "convnext": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14, **STATS},
    "vit": {"size": 16},
    "clip": {"image_processor_type": "CLIPImageProcessor", "size": 20, "crop_size": 24},
    "detr": {"image_processor_type": "DetrImageProcessor", "size": 30, "max_size": 36},
    "timm": {"architecture": "x", "pretrained_cfg": {"input_size": [3, 16, 16], "crop_pct": 0.9}},
}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "cat", "##s", "Cat", "!"]


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


@pytest.mark.parametrize("name", CONFIGS)
def test_preprocess_equals_the_steps_that_are_printed(cli, name):
    call = f'preprocess("{saved("config_file.json", CONFIGS[name])}")'
    expected = through(encoded(PIXELS), cli.ok("steps", call).out)
    assert expected.dtype == np.float32 and len(expected) == 3
    identical(through(encoded(PIXELS), call), expected)
    identical(through(PIXELS, call), expected)


def test_preprocess_for_vit_by_hand():
    resized = np.asarray(Image.fromarray(PIXELS).resize((16, 16), Image.BILINEAR))
    expected = ((resized * (1 / 255)).astype(np.float32) - np.float32(0.5)) / np.float32(0.5)
    saved("vit.json", CONFIGS["vit"])
    identical(through(PIXELS, 'preprocess("vit.json")'), expected.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"size": 8, "do_flip_channel_order": True}, "'do_flip_channel_order' is not known"),
        ({"size": 8, "do_normalise": False}, "Did you mean 'do_normalize'"),
        ({"size": 8, "image_processor_type": "ViTImageProcessor", "crop_pct": 0.9}, "crop_pct"),
        ({"size": 8, "image_processor_type": "LevitImageProcessor"}, "LevitImageProcessor"),
        ({"size": 8, "crop_size": 6}, "which image processor"),
        ({"size": {"longest_edge": 8}}, "size cannot be"),
        ({"size": 8, "resample": 5}, "resample cannot be 5"),
        ({"size": 8, "do_resize": "no"}, "do_resize cannot be"),
        ({"size": 8, "image_mean": "0) | log(1"}, "image_mean cannot be"),
        ({"pretrained_cfg": {"crop_mode": "border"}}, "crop_mode cannot be"),
        ({"pretrained_cfg": {"blur": 1}}, "'blur' is not known"),
        ({"model_type": "resnet"}, "does not describe"),
        ('{"size": 8,}', "not valid JSON"),
    ],
)
def test_what_preprocess_does_not_know_is_an_error(config, said):
    with pytest.raises(TensorDBError, match=rf"(?s)c\.json.*{said}"):
        through(PIXELS, f'preprocess("{saved("c.json", config)}")')


def test_transparency_can_be_drawn_over_a_background():
    file = io.BytesIO()
    Image.new("RGBA", (1, 1), (0, 100, 200, 0)).save(file, "PNG")
    assert through(file.getvalue(), "decode").tolist() == [[[0, 100, 200]]]
    assert through(file.getvalue(), "decode(background=255)").tolist() == [[[255] * 3]]


@pytest.mark.parametrize(
    ("old", "arguments", "new"),
    [
        ((9, 30), "factor=1/3", (3, 10)),
        ((9, 31), "factor=2", (18, 62)),
        ((364, 403), "224", (224, 247)),
        ((364, 403), '224, like="mindspore-1.0"', (224, 248)),
        ((100, 30), "20, longest=50", (50, 15)),
        ((100, 30), "10, longest=50", (33, 10)),
        ((30, 100), "longest=55", (17, 55)),
        ((30, 100), "[h // 4, h * 2]", (7, 60)),
        ((30, 100), "h // 2", (15, 50)),
    ],
)
def test_resize_sizes(old, arguments, new):
    rows = {"x": np.zeros((1, *old), np.uint8), "h": [old[0]]}
    assert run(rows, f"x |= resize({arguments})")["x"][0].shape == new


def test_nv12():
    pixels = np.uint8([[[200, 100, 50], [0, 0, 0]], [[255, 255, 255], [10, 250, 30]]])
    assert through(pixels, "nv12").tolist() == [[124, 0], [255, 152], [85, 183]]
    with pytest.raises(TensorDBError, match="even sides"):
        through(PIXELS, "nv12")


def test_tokenize():
    saved("vocab.txt", "\r\n".join(VOCABULARY))
    rows = {"text": ["A Cats!", "cat"], "other": ["a", "dog cat cat cat cat"]}
    batch = run(rows, 'tokenize(text, "vocab.txt")')
    assert batch["input_ids"].tolist() == [[2, 4, 5, 6, 8, 3], [2, 5, 3]]
    batch = run(rows, 'tokenize(text, "vocab.txt", length=5, lowercase=False)')
    assert batch["input_ids"].tolist() == [[2, 1, 7, 6, 3], [2, 5, 3, 0, 0]]
    assert batch["attention_mask"].tolist() == [[1] * 5, [1, 1, 1, 0, 0]]
    batch = run(rows, 'tokenize(text, "vocab.txt", length=7, pair=other)')
    assert batch["input_ids"].tolist() == [[2, 4, 5, 6, 3, 4, 3], [2, 5, 3, 1, 5, 5, 3]]
    assert batch["token_type_ids"].tolist() == [[0] * 5 + [1] * 2, [0] * 3 + [1] * 4]


def test_tokenize_in_workers_after_it_ran_here():
    saved("vocab.txt", "\n".join(VOCABULARY))
    data, steps = {"text": ["a cat"] * 5000}, 'tokenize(text, "vocab.txt", length=4)'
    for workers in (1, 2):
        tensordb.write(data, f"{workers}.npz", steps=steps, workers=workers)
    identical(np.load("2.npz")["input_ids"], np.load("1.npz")["input_ids"])


@pytest.mark.parametrize(
    ("name", "content", "more", "said"),
    [
        ("vocab.txt", "a\nb\n", "", r"no line \[UNK\]"),
        ("vocab.txt", "\n".join(VOCABULARY), ", length=2", "no room"),
        ("vocab.txt", "\n".join(VOCABULARY[1:]), ", length=9", "no padding token"),
        ("vocab.json", {"a": 0}, "", "not a tokenizer"),
        ("tokenizer.json", {"model": {}}, "", "not a tokenizer"),
        ("tokenizer.json", {"model": {}}, ", lowercase=False", "own case rules"),
    ],
)
def test_tokenize_mistakes(name, content, more, said):
    with pytest.raises(TensorDBError, match=said):
        run({"text": ["a"]}, f'tokenize(text, "{saved(name, content)}"{more})')


def test_extract():
    names = {"key": ["id12_cat.jpg", "dog.jpg"]}
    assert run(names, r'n = key | extract(r"id(\d+)", "-1") | cast("int8")')["n"].tolist() == [
        12,
        -1,
    ]
    assert run(names, 'n = key | extract("cat|dog")')["n"].tolist() == ["cat", "dog"]
    with pytest.raises(TensorDBError, match=r"finds nothing in 'dog\.jpg'"):
        run(names, 'n = key | extract("id")')


def looked_up(keys, table, arguments=""):
    saved("table.json", table)
    return run({"key": keys}, f'lookup("table.json"{arguments})')["label"].tolist()


def test_lookup_by_key_and_by_stem():
    table = {"cats/1.png": 1, "dogs/1.png": 2, "b": 3, "val/c.png": 4, "d.1": 5, "d.2": 6}
    assert looked_up(["dogs/1.jpg", "x/b.jpg", "c.jpg", "d.2", "cats/1.png"], table) == [
        2,
        3,
        4,
        6,
        1,
    ]
    for key, said in (("1.jpg", "several keys"), ("birds/1.png", "no match"), ("d.3", "no match")):
        with pytest.raises(TensorDBError, match=said):
            looked_up([key], table)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [('missing="drop"', [1]), ('missing="null"', [None, 1]), ("default=-1", [-1, 1])],
)
def test_rows_without_a_match(choice, expected):
    assert looked_up(["z", "a"], {"a": 1}, f", {choice}") == expected


def test_a_dot_does_not_always_start_an_extension():
    table = {"s1.left": 1, "a_jpg.rf.9f": 2, "scan.mhd": 3, "brain": 4}
    keys = ["s1.left.png", "s1.right", "a_jpg.rf.9f.jpg", "scan.png", "scan", "brain.mha"]
    assert looked_up(keys, table, ", default=-1") == [1, -1, 2, 3, 3, 4]


def test_lookup_by_another_column_and_repeated_keys():
    saved("table.csv", "id,size,colour\n7,1.5,red\n8,2.5,blue\n")
    batch = run({"id": [8, 8, 7], "size": [0, 0, 0]}, 'lookup("table.csv", on=id, columns="size")')
    assert (batch.schema.names, batch["size"].tolist()) == (("id", "size"), [2.5, 2.5, 1.5])
    saved("table.csv", "id,size\n7,1\n7,2\n")
    with pytest.raises(TensorDBError, match="has the key '7', and so has"):
        run({"id": [7]}, 'lookup("table.csv", on=id)')


def test_a_list_of_labels_leaves_the_rows_pictures_alone():
    saved("val_label.txt", "a.JPEG 5\n")
    batch = run({"image": [b"mine"], "key": ["a.JPEG"]}, 'lookup("val_label.txt")')
    assert (batch["image"].tolist(), batch["label"].tolist()) == ([b"mine"], [5])


STEPS = {
    "v.txt": (
        'tokenize(key, "v.txt", length=4)',
        "\n".join(VOCABULARY),
        "\n".join(VOCABULARY[::-1]),
    ),
    "m.json": ('lookup(source="m.json")', '{"a": 1}', '{"a": 2}'),
    "p.json": ('x |= preprocess("p.json") | abs', '{"size": 2}', '{"size": 3}'),
}


@pytest.mark.parametrize("name", STEPS)
def test_pipelines_and_resume_follow_the_file(cli, monkeypatch, name):
    step, content, changed = STEPS[name]
    tensordb.write({"key": ["a"], "x": [PIXELS]}, "data_lmdb")
    saved(name, content)
    cli.ok(
        "create",
        "data_lmdb",
        "-s",
        step,
        "-o",
        "out",
        "--save-pipeline",
        "jobs/j.json",
        notes="saved",
    )
    before = tree("out")
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    saved(name, changed)
    assert "Nothing to do" in cli.ok("run", "../jobs/j.json", "--resume").out
    cli.ok("run", "../jobs/j.json", "-o", "again")
    assert tree("again") == before
    saved(f"../{name}", changed)
    assert "another job" in cli.fails("run", "../jobs/j.json", "--resume")


def test_a_file_that_a_step_reads_is_not_overwritten(cli):
    tensordb.write({"key": ["a"]}, "data_lmdb")
    saved("labels.csv", "key,label\na,1\n")
    command = [
        "convert",
        "data_lmdb",
        "-s",
        'lookup("labels.csv")',
        "-o",
        "labels.csv",
        "--overwrite",
    ]
    assert "a source of this job" in cli.fails(*command)


def test_a_plugin_wins_over_a_newer_step_and_its_arguments_stay(cli):
    saved(
        "mine.py",
        "import tensordb\n@tensordb.step\ndef preprocess(x, word):\n    return len(word)\n",
    )
    tensordb.write({"x": [0]}, "data_lmdb")
    job = {"version": 1, "sources": ["../data_lmdb"], "steps": ['x |= preprocess("four")']}
    os.mkdir("jobs")
    cli.ok("run", saved("jobs/j.json", job), "--plugin", "mine.py", "-o", "out.npz")
    assert np.load("out.npz")["x"].tolist() == [4]


def test_workers_tokenize_without_a_warning_from_the_library():
    saved("vocab.txt", "\n".join(VOCABULARY))
    saved("texts.txt", "a cat!\n" * 20_000)
    job = ["convert", "texts.txt", "-s", 'tokenize(text, "vocab.txt", length=8)', "-j", "2"]
    command = [sys.executable, "-m", "tensordb", *job, "-c", "input_ids", "-o", "ids.npy"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert (np.load("ids.npy") == [2, 4, 5, 8, 3, 0, 0, 0]).all()
