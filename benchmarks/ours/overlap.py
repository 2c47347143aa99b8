"""Count the rows of B that occur in A: overlap.py A B. The command would exit with 1."""

import json
import sys

import tensordb

found = tensordb.overlap(*sys.argv[1:])
print(json.dumps({"rows": found.rows_a + found.rows_b, "repeated": found.count}))
