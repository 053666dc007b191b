#!/bin/sh
# The two ways that users install, each followed by the demo from another folder.
set -eu
project=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset FIQA_LAB_WEIGHTS MLFLOW_TRACKING_URI

git clone --quiet "$project" "$scratch/clone"
.venv/bin/python -m build --wheel --outdir "$scratch/dist" "$scratch/clone" >/dev/null
for source in "$scratch"/dist/*.whl "git+file://$project"; do
  rm -rf "$scratch/env" "$scratch/work"
  "${PYTHON:-python3}" -m venv "$scratch/env"
  "$scratch/env/bin/pip" install --quiet --no-compile -c "$project/constraints.txt" "$source"
  "$scratch/env/bin/pip" uninstall --quiet -y opencv-python
  "$scratch/env/bin/pip" install --quiet --force-reinstall --no-deps opencv-python-headless
  mkdir "$scratch/work"
  (cd "$scratch/work" && FIQA_LAB_CACHE=cache ../env/bin/fiqa-lab eval out=demo >/dev/null)
  test -s "$scratch/work/demo/report.html"
  echo "ok: $source"
done
