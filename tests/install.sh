#!/usr/bin/env bash
# Installs tensordb as a user would, with nothing else, and runs the main job outside the checkout.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$PIP" wheel -q --no-deps -w "$scratch" "$checkout"
for source in "$scratch"/*.whl "git+file://$checkout"; do
  rm -rf "$scratch/env" "$scratch/work"
  "$PYTHON" -m venv "$scratch/env"
  "$scratch/env/bin/pip" install -q "$source"
  mkdir "$scratch/work"
  cp "$checkout/examples/llnet/val.mindrecords" "$scratch/work"
  (
    cd "$scratch/work"
    PATH="$scratch/env/bin:$PATH"
    tensordb export-bin val.mindrecords -c noise_darkened,origin -o val
    tensordb create val.mindrecords -c noise_darkened,origin -o val_lmdb
    tensordb inspect val_lmdb
    tensordb dump val.mindrecords --rows 0:3
    tensordb diff val val_lmdb
  )
done
