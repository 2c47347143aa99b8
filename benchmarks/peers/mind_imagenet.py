"""ResNet-50's evaluation inputs by MindSpore's pipeline: mind_imagenet.py PHOTOS OUT WORKERS"""

import os
import sys

import mindspore.dataset as ds
from mindspore.dataset import vision

photos, output, workers = sys.argv[1:]
steps = [
    vision.Decode(),
    vision.Resize(256),
    vision.CenterCrop(224),
    vision.Normalize(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
    vision.HWC2CHW(),
]
dataset = ds.ImageFolderDataset(photos, shuffle=False, num_parallel_workers=int(workers))
dataset = dataset.map(steps, input_columns="image", num_parallel_workers=int(workers)).batch(1)
for column in ("image", "label"):
    os.makedirs(os.path.join(output, column))
for index, item in enumerate(dataset.create_dict_iterator(num_epochs=1, output_numpy=True)):
    for column, values in item.items():
        values.tofile(os.path.join(output, column, f"{index:07d}.bin"))
