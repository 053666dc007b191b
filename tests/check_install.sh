#!/bin/sh
# Checks each way to install the project, in a new environment.
#
# 1. The full install, from a wheel and from a git URL, must run the demo from another folder.
# 2. The light install, which has no PyTorch, must accept the same photographs as the full one.
# 3. The light install must serve a bundle over HTTP.
#
# `sh tests/check_install.sh light` skips the first check. WHOLE names the full install's Python.
set -eu
project=$(pwd)
whole=${WHOLE:-$project/.venv/bin/python}
scratch=$(mktemp -d)
server=
trap 'test -z "$server" || kill "$server"; rm -rf "$scratch"' EXIT
unset FIQA_LAB_WEIGHTS MLFLOW_TRACKING_URI
export FIQA_LAB_CACHE="$scratch/cache"

git clone --quiet "$project" "$scratch/clone"
if [ "${1:-}" != light ]; then
  "$whole" -m build --wheel --outdir "$scratch/dist" "$scratch/clone" >/dev/null
  for source in "$scratch"/dist/*.whl "git+file://$project"; do
    rm -rf "$scratch/env" "$scratch/work"
    "${PYTHON:-python3}" -m venv "$scratch/env"
    "$scratch/env/bin/pip" install --quiet --no-compile -c "$project/constraints.txt" "$source"
    "$scratch/env/bin/pip" uninstall --quiet -y opencv-python
    "$scratch/env/bin/pip" install --quiet --force-reinstall --no-deps \
      -c "$project/constraints.txt" opencv-python-headless
    mkdir "$scratch/work"
    (cd "$scratch/work" && ../env/bin/fiqa-lab eval out=demo >/dev/null)
    test -s "$scratch/work/demo/report.html"
    echo "ok: $source"
  done
fi

# The full install makes a bundle, and the decisions that the light install must repeat.
mkdir -p "$scratch/gate/photos"
cd "$scratch/gate"
"$whole" - >/dev/null <<'END'
from pathlib import Path
from fiqa_lab import cli
from fiqa_lab.data.readers import demo

faces = demo.read()
for number, name in enumerate(faces.images["image"][::3]):
    Path(f"photos/{number:02}.ppm").write_bytes(faces.read(name))
cli.main(["calibrate", "input=photos", "target.discard=0.4", "out=gate.json"])
cli.main(["score", "input=photos", "calibration=gate.json"])
cli.main(["export", "calibration=gate.json", "out=gate.zip"])
END

unset PYTHONPATH
light="$scratch/clone/.venv-gate/bin"
"${PYTHON:-python3}" -m venv "$scratch/clone/.venv-gate"
(cd ../clone && "$light/pip" install --quiet -c constraints.txt -r requirements/gate.txt &&
  "$light/pip" install --quiet --no-deps .)
"$light/python" - <<'END'
import csv
from fiqa_lab import Assessor

expected = [row["accept"] == "True" for row in csv.DictReader(open("scores.csv"))]
found = [result.accept for result in Assessor.load("gate.zip").stream("photos")]
assert found == expected and len(set(found)) == 2, (found, expected)
END
echo "ok: the light install, $(du -sm "$light/.." | cut -f1) MB"

make --silent -C ../clone gate
PYTHONUNBUFFERED=1 "$light/fiqa-lab" serve bundle=gate.zip port=0 >serve.log &
server=$!
"$light/python" - <<'END'
import json, re, time
from urllib.request import ProxyHandler, build_opener

for _ in range(300):
    if address := re.search(r"http://127.0.0.1:\d+", open("serve.log").read()):
        break
    time.sleep(0.1)
fetch = build_opener(ProxyHandler({})).open
assert fetch(f"{address[0]}/page.js").read()
photo = open("photos/00.ppm", "rb").read()
assert json.load(fetch(f"{address[0]}/assess", photo))["status"] == "ok"
END
echo "ok: the service, $(du -sm "$light/.." | cut -f1) MB"
