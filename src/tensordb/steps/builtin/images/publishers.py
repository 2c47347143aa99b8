"""From the preprocessing files that models are published with to the plain steps that they mean."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensordb.core.errors import StepError, did_you_mean, located, reading
from tensordb.core.text import listed
from tensordb.io import storage
from tensordb.io.json_files import read_json

_BY_HAND = "Write the steps out instead, with resize, center_crop, normalize and chw"
_PILLOW_METHODS = {0: "nearest", 1: "lanczos", 2: "linear", 3: "cubic", 4: "area"}
_TIMM_METHODS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": 3,
    "do_convert_rgb": True,
}

# Every setting that is known, with the value that it has in transformers where a file is silent.
_COMMON: dict[str, Any] = {
    "do_convert_rgb": False,
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
    "do_pad": False,
    "pad_size": None,
    "data_format": "channels_first",
}
_SHORT_SIDE_AND_CROP = {"default_to_square": False, "do_center_crop": True}
_DETR = {**_IMAGENET, "size": 800, "max_size": 1333, "default_to_square": False, "do_pad": True}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {},
    "DeiT": {"size": 256, "resample": 3, "do_center_crop": True},
    "Beit": {"resample": 3},
    "ConvNext": {"size": 384, "resample": 3, "default_to_square": False, "crop_pct": 0.875},
    "CLIP": _CLIP | _SHORT_SIDE_AND_CROP,
    "ChineseCLIP": _CLIP | _SHORT_SIDE_AND_CROP,
    "Bit": _CLIP | _SHORT_SIDE_AND_CROP,
    "Blip": _CLIP | {"size": 384},
    "Siglip": {"resample": 3, "do_convert_rgb": True},
    "MobileNetV1": _SHORT_SIDE_AND_CROP | {"size": 256},
    "MobileNetV2": _SHORT_SIDE_AND_CROP | {"size": 256},
    "Segformer": _IMAGENET | {"size": 512},
    "Detr": _DETR,
    "ConditionalDetr": _DETR,
    "DeformableDetr": _DETR,
}
_MODEL_TYPES = {name.lower(): name for name in _PROCESSORS} | {"resnet": "ConvNext", "swin": "ViT"}
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
# These concern labels, or the Python objects, and never the pixels.
_WITHOUT_EFFECT = (
    *_TYPE_KEYS, "processor_class", "_processor_class", "_valid_processor_keys", "format",
    "do_convert_annotations", "do_reduce_labels", "reduce_labels", "return_segmentation_masks",
    "return_tensors", "device", "disable_grouping", "transformers_version",
)  # fmt: skip

_TIMM: dict[str, Any] = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": _IMAGENET["image_mean"],
    "std": _IMAGENET["image_std"],
}
_TIMM_WITHOUT_EFFECT = (
    "architecture", "tag", "url", "file", "hf_hub_id", "hf_hub_filename", "source", "custom_load",
    "test_input_size", "test_crop_pct", "min_input_size", "fixed_input_size", "num_classes",
    "label_offset", "label_names", "label_descriptions", "pool_size", "test_pool_size",
    "first_conv", "classifier", "license", "description", "origin_url", "paper_name", "paper_ids",
    "notes",
)  # fmt: skip


class Preprocessing(NamedTuple):
    """The text of the steps, in their order."""

    decoding: str
    geometry: list[str]
    arithmetic: list[str]
    """Steps that treat each pixel by itself."""
    layout: list[str]

    def steps(self) -> list[str]:
        return [self.decoding, *self.geometry, *self.arithmetic, *self.layout]


def read_preprocessing(path: Path) -> Preprocessing:
    with reading(path):
        config = read_json(path)
    with located(path):
        if not isinstance(config, dict) or "model_type" in config:
            hint = "Give a Hugging Face preprocessor_config.json, or a timm config.json"
            raise StepError("it does not describe how to prepare pictures", hint=hint)
        if isinstance(config.get("pretrained_cfg"), dict):
            return _of_timm(_Settings(config["pretrained_cfg"], _TIMM, _TIMM_WITHOUT_EFFECT))
        defaults = _COMMON | _PROCESSORS[_processor(config, path)]
        return _of_transformers(_Settings(config, defaults, _WITHOUT_EFFECT))


class _Settings:
    """A file's settings over their defaults, each checked as it is asked for."""

    def __init__(
        self, given: Mapping[str, Any], defaults: Mapping[str, Any], ignored: Collection[str]
    ) -> None:
        # Recent releases write null for every setting that the processor does not have.
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := [name for name in given if name not in defaults and name not in ignored]:
            hint = did_you_mean(unknown[0], defaults) or _BY_HAND
            raise StepError(f"the setting {unknown[0]!r} is not known", hint=hint)
        self.values = {**defaults, **given}

    def refuse(self, name: str) -> StepError:
        return StepError(f"{name} cannot be {self.values[name]!r:.80}", hint=_BY_HAND)

    def choice(self, name: str, choices: Collection[Any]) -> Any:
        if self.values[name] not in list(choices):
            raise self.refuse(name)
        return self.values[name]

    def is_on(self, name: str) -> bool:
        return bool(self.choice(name, (True, False)))

    def positive(self, name: str) -> float:
        if not (_is_number(value := self.values[name]) and value > 0):
            raise self.refuse(name)
        return float(value)

    def before_crop(self, side: int) -> int:
        """The size to resize to, so that `side` is the share crop_pct of it."""
        if not _is_number(size := side / self.positive("crop_pct")):
            raise self.refuse("crop_pct")
        return int(size)

    def per_channel(self, name: str) -> float | list[float]:
        value = self.values[name]
        numbers = value if isinstance(value, list) and len(value) in (1, 3) else [value]
        if not all(map(_is_number, numbers)):
            raise self.refuse(name)
        return numbers if len(numbers) == 3 else numbers[0]

    def size(self, name: str, square: bool) -> dict[str, int]:
        """A size in its full form, such as ``{"shortest_edge": 224}``."""
        value = self.values[name]
        if isinstance(value, list) and len(value) == 2:
            value = {"height": value[0], "width": value[1]}
        elif not isinstance(value, dict):
            value = {"height": value, "width": value} if square else {"shortest_edge": value}
            value |= {} if square else {"longest_edge": self.values.get("max_size")}
        size = {key: side for key, side in value.items() if side is not None}
        if not size or not all(map(_is_side, size.values())):
            raise self.refuse(name)
        return size

    def sides(self, name: str) -> list[int]:
        size = self.size(name, square=True)
        if size.keys() != {"height", "width"}:
            raise self.refuse(name)
        return [size["height"], size["width"]]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e30


def _is_side(value: Any) -> bool:
    return type(value) is int and _is_number(value) and value > 0


def _processor(config: Mapping[str, Any], path: Path) -> str:
    """Name the processor, which decides what sizes mean and what the defaults are."""
    named = next((config[key] for key in _TYPE_KEYS if config.get(key)), None)
    if named is not None:
        name = str(named).removesuffix("Fast").removesuffix("Pil")
        name = name.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
    elif "size" not in config:
        raise StepError("it names neither an image processor nor a size", hint=_BY_HAND)
    elif storage.is_file(beside := path.with_name("config.json")):
        model = read_json(beside)
        named = model.get("model_type", "vit") if isinstance(model, dict) else "vit"
        name = _MODEL_TYPES.get(str(named).replace("_", ""), "")
    elif any("crop" in key or key == "max_size" for key in config):
        hint = 'Add its "image_processor_type", or put the model\'s config.json beside it'
        raise StepError("it does not say which image processor it is for", hint=hint)
    else:
        name = "ViT"  # The oldest files, which name no processor, are ViT's.
    if name not in _PROCESSORS:
        hint = f"Those of {listed(_PROCESSORS, 20)} are. {_BY_HAND}"
        raise StepError(f"the image processor {named!r} is not known", hint=hint)
    return name


def _of_transformers(settings: _Settings) -> Preprocessing:
    settings.choice("data_format", ["channels_first"])
    geometry = _resizing(settings) if settings.is_on("do_resize") else []
    if settings.is_on("do_center_crop"):
        geometry.append(f"center_crop({settings.sides('crop_size')})")
    arithmetic, layout = [], ["chw"]
    if settings.is_on("do_rescale"):
        factor = settings.positive("rescale_factor")
        scale = "1/255" if factor == 1 / 255 else repr(factor)
        arithmetic += ['cast("float64")', f"mul({scale})", 'cast("float32")']
    if settings.is_on("do_normalize"):
        mean, std = map(settings.per_channel, ("image_mean", "image_std"))
        arithmetic.append(f"normalize({mean}, {std})")
    # Without a size, transformers pads to the largest picture of a batch, and so not one alone.
    if settings.is_on("do_pad") and settings.values["pad_size"] is not None:
        layout.insert(0, f"pad({settings.sides('pad_size')})")
    decoding = "decode(background=255)" if settings.is_on("do_convert_rgb") else "decode"
    return Preprocessing(decoding, geometry, arithmetic, layout)


def _resizing(settings: _Settings) -> list[str]:
    method = _PILLOW_METHODS[settings.choice("resample", _PILLOW_METHODS)]
    size = settings.size("size", settings.is_on("default_to_square"))
    short = size.get("shortest_edge")
    if "crop_pct" in settings.values:
        if short is None:
            raise settings.refuse("size")
        # ConvNeXt squeezes a picture to a large square, and crops for a small one.
        if short >= 384:
            return [_resize([short, short], method)]
        return [_resize(settings.before_crop(short), method), f"center_crop({short})"]
    if size.keys() == {"shortest_edge", "longest_edge"}:
        longest = size["longest_edge"]
        return [f'resize({short}, "{method}", like="transformers", longest={longest})']
    return [_resize(short if short and len(size) == 1 else settings.sides("size"), method)]


def _of_timm(settings: _Settings) -> Preprocessing:
    match settings.values["input_size"]:
        case [3, int(height), int(width)] if _is_side(height) and _is_side(width):
            scaled = [settings.before_crop(side) for side in (height, width)]
        case _:
            raise settings.refuse("input_size")
    method = _PILLOW_METHODS[_TIMM_METHODS[settings.choice("interpolation", _TIMM_METHODS)]]
    squash = settings.choice("crop_mode", ["center", "squash"]) == "squash"
    if not squash and height != width:
        raise settings.refuse("input_size")
    crop = f'center_crop({[height, width]}, like="pillow")'
    mean, std = map(settings.per_channel, ("mean", "std"))
    return Preprocessing(
        "decode",
        [_resize(scaled if squash else scaled[0], method), crop],
        ['cast("float32")', "div(255)", f"normalize({mean}, {std})"],
        ["chw"],
    )


def _resize(size: int | list[int], method: str) -> str:
    return f'resize({size}, "{method}", like="pillow")'
