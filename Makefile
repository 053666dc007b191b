PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install gate test lint demo bench check-install constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@# insightface brings a second OpenCV, which overwrites the first and needs a display's libraries.
	$(BIN)/pip uninstall --quiet -y opencv-python
	$(BIN)/pip install --quiet --force-reinstall --no-deps -c constraints.txt opencv-python-headless
	touch $@

# The light install, which runs and serves bundles.
gate:
	$(PYTHON) -m venv .venv-gate
	.venv-gate/bin/pip install --quiet --no-warn-conflicts -c constraints.txt -r requirements/serve.txt
	.venv-gate/bin/pip install --quiet --no-deps --force-reinstall .

# Tests that need real faces or weights read FIQA_LAB_TEST_DATA, and skip without it.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: install
	$(BIN)/python -m fiqa_lab eval

# Needs FIQA_LAB_TEST_DATA, and an otherwise idle machine.
bench: install
	$(BIN)/python -m experiments.speed.bench
	$(BIN)/python -m experiments.speed.gate

# Installs a wheel and a git URL into new environments, and runs the demo; then the light install.
check-install: install
	PYTHON=$(PYTHON) sh tests/check_install.sh

constraints: install
	$(BIN)/pip list --format=freeze --exclude-editable \
	  | grep -viE '^(nvidia-|cuda-|triton=|pip=|fiqa)' | sed 's/+.*//' > constraints.txt
