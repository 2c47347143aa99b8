"""Token arrays from the tokenize step: tokens.py SENTENCES VOCABULARY"""

import json
import sys

import tensordb

NAMES = ["input_ids", "attention_mask", "token_type_ids"]

sentences, vocabulary = sys.argv[1:]
step = f'tokenize(text, "{vocabulary}", length=128)'
sums = dict.fromkeys(["rows", *NAMES], 0)
for batch in tensordb.Pipeline(sentences, [step], batch_size=2048, columns=NAMES):
    sums["rows"] += len(batch)
    for name in NAMES:
        sums[name] += int(batch[name].sum())
print(json.dumps(sums))
