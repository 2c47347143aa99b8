"""Seeded COCO annotations and detections."""

import json
from pathlib import Path

import numpy as np

CATEGORIES = {3: "car", 17: "cat", 18: "dog", 90: "toothbrush"}


def write_coco(seed=0, pictures=12, truth="instances_val.json", results="found.json"):
    """Return both files' content. Scores have ties, and one class has no true box."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(1000)[:pictures].tolist()
    images = [{"id": n, "file_name": f"{n:06d}.jpg", "height": 300, "width": 400} for n in ids]
    annotations, found = [], []
    for picture in ids:
        for _ in range(rng.integers(5)):
            box = (rng.random(4) * [200, 150, 190, 140] + 5).round(2)
            entry = {"image_id": picture, "category_id": int(rng.choice([3, 17, 18]))}
            own = {"area": box[2] * box[3] * 0.7, "iscrowd": int(rng.random() < 0.15)}
            annotations.append({"id": len(annotations) + 1, **entry, "bbox": box.tolist(), **own})
            for _ in range(rng.integers(4)):
                other = (
                    {"category_id": int(rng.choice(list(CATEGORIES)))} if rng.random() < 0.2 else {}
                )
                near = np.abs(box + rng.normal(size=4) * 6).round(2).tolist()
                found.append(entry | other | {"bbox": near, "score": round(rng.random(), 1)})
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    coco = {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": categories[::-1],
    }
    Path(truth).write_text(json.dumps(coco))
    Path(results).write_text(json.dumps(found))
    return coco, found
