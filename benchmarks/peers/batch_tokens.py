"""Token arrays from the tokenizer's own batch call: batch_tokens.py SENTENCES VOCABULARY"""

import json
import sys
from itertools import islice

import numpy as np
from tokenizers import BertWordPieceTokenizer

FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

sentences, vocabulary = sys.argv[1:]
tokenizer = BertWordPieceTokenizer(vocabulary)._tokenizer
tokenizer.enable_truncation(128)
tokenizer.enable_padding(length=128)
sums = dict.fromkeys(["rows", *FIELDS], 0)
with open(sentences) as file:
    while lines := [line.rstrip("\n") for line in islice(file, 2048)]:
        encodings = tokenizer.encode_batch_fast(lines)
        sums["rows"] += len(lines)
        for name, field in FIELDS.items():
            sums[name] += int(np.array([getattr(each, field) for each in encodings]).sum())
print(json.dumps(sums))
