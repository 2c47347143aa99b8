"""One .bin file a row and column, the model zoo's way: mind_export.py SOURCE OUT COLUMNS ROWS"""

import os
import sys

import mindspore.dataset as ds

source, output, names, rows = sys.argv[1:]
columns = names.split(",")
for column in columns:
    os.makedirs(os.path.join(output, column))
dataset = ds.MindDataset(source, columns_list=columns, shuffle=False, num_samples=int(rows))
for index, item in enumerate(dataset.batch(1).create_dict_iterator(1, output_numpy=True)):
    for column in columns:
        item[column].tofile(os.path.join(output, column, f"{index:07d}.bin"))
