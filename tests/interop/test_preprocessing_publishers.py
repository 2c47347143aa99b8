"""`preprocess`, `tokenize`, `nms` and the new metrics, judged by the libraries that users know."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import pearsonr
from skimage.metrics import structural_similarity
from sklearn.metrics import matthews_corrcoef, recall_score

import tensordb
from tensordb.steps.builtin.images.publishers import _PROCESSORS
from tests.evaluation.detections import write_coco
from tests.evaluation.runners import leave_results
from tests.steps.running import encoded, identical, picture, run, through

pytestmark = pytest.mark.usefixtures("here")
TEXTS = [
    "It's a charming, and often AFFECTING journey.",
    "Ünïcödé naïve café — 你好，世界 🙂",  # noqa: RUF001
    "",
    "  spaces\tand\nbreaks [MASK] [SEP] " + "long " * 40,
    "x" * 120,
]


def pictures(seed, count=4):
    rng = np.random.default_rng(seed)
    sides = [(61, 200), (500, 375), *rng.integers(30, 700, (count - 2, 2)).tolist()]
    return [encoded(picture(rng, *each), "JPEG") for each in sides]


def assert_prepared_like(processor, file, datas):
    for data in datas:
        image = Image.open(io.BytesIO(data))
        identical(through(data, f'preprocess("{file}")'), processor(image)["pixel_values"][0])


@pytest.mark.parametrize("name", _PROCESSORS)
def test_each_processor_with_its_defaults_and_as_it_saves_itself(name):
    processor = getattr(transformers, f"{name}ImageProcessorPil")()
    Path("bare.json").write_text(json.dumps({"image_processor_type": f"{name}ImageProcessor"}))
    processor.save_pretrained(".")
    for file in ("bare.json", "preprocessor_config.json"):
        assert_prepared_like(processor, file, pictures(len(name), 3))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 100}, "crop_pct": 0.9, "resample": 1}),
        ("ViT", {"size": {"height": 30, "width": 50}, "do_rescale": False, "resample": 0}),
        ("ViT", {"do_resize": False, "do_rescale": False, "do_normalize": False}),
        ("CLIP", {"size": 40, "crop_size": {"height": 63, "width": 45}, "rescale_factor": 0.01}),
        ("Detr", {"size": 60, "max_size": 99, "pad_size": {"height": 128, "width": 100}}),
        ("Detr", {"size": {"shortest_edge": 80, "longest_edge": 133}}),
    ],
)
def test_other_settings(name, settings):
    Path("c.json").write_text(
        json.dumps({"image_processor_type": f"{name}ImageProcessor", **settings})
    )
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_json_file("c.json")
    assert_prepared_like(processor, "c.json", pictures(0, 40))


def test_transparent_and_grey_pictures():
    rng, processor = np.random.default_rng(0), transformers.CLIPImageProcessorPil()
    processor.save_pretrained(".")
    datas = [encoded(picture(rng, 50, 60, channels)) for channels in ((4,), (2,), ())]
    assert_prepared_like(processor, "preprocessor_config.json", datas)


@pytest.mark.parametrize("model", ["google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_published_files(model):
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    assert_prepared_like(processor, hf_hub_download(model, "preprocessor_config.json"), pictures(1))


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "vit_base_patch16_224",
        "inception_v3",
        "convnext_base.fb_in22k_ft_in1k_384",
    ],
)
def test_timm_configurations(name):
    config = timm.get_pretrained_cfg(name).to_dict(remove_source=True)
    Path("config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": config}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    for data in pictures(2, 8):
        identical(
            through(data, 'preprocess("config.json")'), transform(Image.open(io.BytesIO(data)))
        )


@pytest.mark.parametrize(
    ("model", "file", "more"),
    [
        ("google-bert/bert-base-uncased", "vocab.txt", ""),
        ("google-bert/bert-base-uncased", "tokenizer.json", ""),
        ("google-bert/bert-base-cased", "vocab.txt", ", lowercase=False"),
        ("FacebookAI/roberta-base", "tokenizer.json", ""),
    ],
)
@pytest.mark.parametrize("paired", [False, True])
def test_tokenize(model, file, more, paired):
    others = [f"and {text}" for text in TEXTS[::-1]]
    expected = transformers.AutoTokenizer.from_pretrained(model)(
        TEXTS,
        others if paired else None,
        padding="max_length",
        truncation=True,
        max_length=17,
        return_token_type_ids=True,
        return_tensors="np",
    )
    step = f'tokenize(a, "{hf_hub_download(model, file)}", 17{", pair=b" * paired}{more})'
    batch = run({"a": TEXTS, "b": others}, step)
    for name, values in expected.items():
        identical(batch[name], values)


@pytest.mark.parametrize("seed", range(5))
def test_nms_is_torchvisions(seed):
    rng = np.random.default_rng(seed)
    corners = rng.random((300, 2)) * 100
    found = np.column_stack(
        [corners, corners + rng.random((300, 2)) * 60, rng.random(300), rng.integers(4, size=300)]
    )
    boxes, scores, classes = map(torch.tensor, (found[:, :4], found[:, 4], found[:, 5]))
    identical(
        through(found, "nms(0.3)"),
        found[torchvision.ops.batched_nms(boxes, scores, classes.long(), 0.3)],
    )
    identical(
        through(found, "nms(0.3, 20, per_class=False)"),
        found[torchvision.ops.nms(boxes, scores, 0.3)[:20]],
    )


def test_the_cap_on_the_long_side_is_torchvisions():
    rng = np.random.default_rng(0)
    for height, width in rng.integers(20, 200, (50, 2)).tolist():
        pixels = picture(rng, height, width)
        expected = torchvision.transforms.Resize(40, max_size=57)(Image.fromarray(pixels))
        identical(through(pixels, 'resize(40, like="pillow", longest=57)'), expected)


@pytest.mark.parametrize("seed", range(8))
def test_map_is_pycocotools(seed):
    write_coco(seed, 40)
    truth = COCO("instances_val.json")
    evaluation = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    score = tensordb.score("found.json", "instances_val.json", metrics="map", per_class=True)
    assert list(score.metrics.values()) == pytest.approx(evaluation.stats[:3], abs=1e-12)
    cars = evaluation.eval["precision"][:, :, 0, 0, -1].mean()
    assert score.per_class[3]["map"] == pytest.approx(cars, abs=1e-12)


def scored(results, truth, metric, **options):
    tensordb.write({"y": truth}, "in", "bin", overwrite=True)
    return tensordb.score(leave_results("out", results), "in", metrics=metric, **options)


@pytest.mark.parametrize("classes", [2, 5])
def test_mcc_and_accuracy_by_class(classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=200)
    scores = (np.eye(classes)[labels] + rng.normal(size=(200, classes))).astype(np.float32)
    score = scored(scores, labels, ["mcc", "accuracy"], per_class=True)
    assert score["mcc"] == pytest.approx(matthews_corrcoef(labels, scores.argmax(1)), abs=1e-12)
    recalls = recall_score(labels, scores.argmax(1), average=None)
    assert [figures["accuracy"] for figures in score.per_class.values()] == list(recalls)


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize("window", ["uniform", "gaussian"])
def test_pearson_and_ssim(window, sample):
    rng = np.random.default_rng(0)
    truth = rng.random((3, 20, 24)).astype(np.float32)
    results = truth + rng.normal(size=truth.shape).astype(np.float32) / 9
    score = scored(results, truth, ["pearson", f"ssim({window}, sample_covariance={sample})"])
    results, truth = results.astype(float), truth.astype(float)
    options = {"gaussian_weights": window == "gaussian", "use_sample_covariance": sample}
    each = [
        structural_similarity(*pair, data_range=1, **options)
        for pair in zip(results, truth, strict=True)
    ]
    assert score["ssim"] == pytest.approx(np.mean(each), abs=1e-12)
    assert score["pearson"] == pytest.approx(pearsonr(results.ravel(), truth.ravel())[0], abs=1e-12)
