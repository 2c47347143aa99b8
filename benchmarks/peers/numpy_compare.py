"""The worst of msprobe's measures, file by file: numpy_compare.py RESULTS GOLDEN"""

import json
import os
import sys

import numpy as np


def distribution(values):
    scaled = (values - values.min()) / (np.ptp(values) or 1)
    scaled = np.maximum(scaled, np.finfo(np.float32).eps)
    return scaled / scaled.sum()


results, golden = sys.argv[1:]
cosine, relative, kl, largest, same = [], [], [], [], []
for name in sorted(os.listdir(golden)):
    x = np.fromfile(os.path.join(results, name), np.float32).astype(np.float64)
    y = np.fromfile(os.path.join(golden, name), np.float32).astype(np.float64)
    p, q, size = distribution(x), distribution(y), np.linalg.norm(y)
    cosine.append(x @ y / (np.linalg.norm(x) * size))
    relative.append(np.linalg.norm(x - y) / size)
    kl.append((p * np.log(p / q)).sum())
    largest.append(np.abs(x - y).max())
    same.append(x.argmax() == y.argmax())
worst = {"cosine": min(cosine), "relative_error": max(relative), "kl": max(kl)}
print(
    json.dumps({"rows": len(same), **worst, "max_error": max(largest), "top_class": np.mean(same)})
)
