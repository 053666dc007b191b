#!/bin/sh
# Checks each way to install the project's last commit, in a new environment.
#
# 1. The full install, from a wheel and from a git URL, must run the demo from another folder.
# 2. The light install, with pip and uv, from a wheel, an sdist, a folder and a git URL, and from a
#    lock file, must be consistent, and accept the same photographs as the full one.
# 3. With its extras, it must serve a bundle over HTTP, and read videos and HEIC photographs.
#
# `sh tests/check_install.sh gate` skips the first check, which takes minutes and gigabytes.
# WHOLE names the full install's Python.
set -eu
case ${1:-} in
  "" | gate) ;;
  *) echo "usage: sh tests/check_install.sh [gate]" >&2; exit 2 ;;
esac
project=$(pwd)
whole=${WHOLE:-$project/.venv/bin/python}
python=$(command -v "${PYTHON:-python3}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset FIQA_LAB_WEIGHTS MLFLOW_TRACKING_URI VIRTUAL_ENV
export FIQA_LAB_CACHE="$scratch/cache"
env="$scratch/env/bin"
clone="$scratch/clone"
pins="$clone/constraints.txt"

git clone --quiet "$project" "$clone"
# The framework is built first, so that its checkpoints lie in the clone's folder build/.
"$whole" -m build -qq --wheel --outdir "$scratch/full" "$clone" >/dev/null
"$whole" -m build -qq --outdir "$scratch/dist" "$clone/packaging/gate" >/dev/null

if [ "${1:-}" != gate ]; then
  for source in "$scratch"/full/*.whl "git+file://$clone"; do
    rm -rf "$scratch/work"
    "$python" -m venv --clear "$scratch/env"
    "$env/pip" install --quiet --no-compile -c "$pins" "$source"
    "$env/pip" uninstall --quiet -y opencv-python
    "$env/pip" install --quiet --force-reinstall --no-deps -c "$pins" opencv-python-headless
    mkdir "$scratch/work"
    (cd "$scratch/work" && "$env/fiqa-lab" eval out=demo >/dev/null)
    test -s "$scratch/work/demo/report.html"
    echo "ok: $source"
  done
fi

# The full install makes a bundle, and the decisions that the light install must repeat.
mkdir -p "$scratch/gate/photos"
cd "$scratch/gate"
"$whole" "$project/tests/check_gate.py" prepare >/dev/null

unset PYTHONPATH
"$python" -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet uv
PATH="$scratch/tools/bin:$PATH"
export UV_PYTHON_DOWNLOADS=never
wheel=$(echo "$scratch"/dist/*.whl)
url="git+file://localhost$clone#subdirectory=packaging/gate" # older pips demand a host

# Usage: check WHAT ENVIRONMENT [EXTRA ...]
check() {
  what=$1
  environment=$2
  shift 2
  pip --python "$environment/bin/python" check >pip.log || { cat pip.log; exit 1; }
  "$environment/bin/python" "$project/tests/check_gate.py" check "$@"
  echo "ok: the light install, $what: $(du -sm "$environment" | cut -f1) MB"
}
with_pip() {
  "$python" -m venv --clear --without-pip "$scratch/env"
  pip --python "$env/python" install --quiet --no-compile -c "$pins" "$1"
}
with_uv() {
  uv venv --quiet --clear --python "$python" "$scratch/env"
  uv pip install --quiet --python "$env/python" -c "$pins" "$1"
}

for installer in pip uv; do
  "with_$installer" "$wheel"
  check "by $installer from a wheel" "$scratch/env"
  "with_$installer" "fiqa-lab-gate[serve] @ $url"
  check "by $installer from a git URL, with serve" "$scratch/env" serve
done
with_pip "$(echo "$scratch"/dist/*.tar.gz)[serve,video,heif]"
check "by pip from an sdist, with every extra" "$scratch/env" serve video heif

make --silent -C "$clone" gate PYTHON="$python"
check "by make gate" "$clone/.venv-gate" serve

# A user's project locks the newest versions, and is then installed from its lock file alone.
uv init --quiet --bare --python "$python" "$scratch/product"
uv add --quiet --project "$scratch/product" --no-sync "fiqa-lab-gate[serve] @ $url"
uv sync --quiet --project "$scratch/product" --python "$python" --locked
locked=$(grep -c '^\[\[package]]' "$scratch/product/uv.lock")
check "from a uv.lock of $locked packages" "$scratch/product/.venv" serve
