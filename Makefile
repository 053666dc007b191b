PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
EXTRAS ?= serve

.PHONY: install gate test test-gpu test-fake-gpu lint docs demo bench check-install constraints

# Installs the whole framework and its development tools into .venv.
install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@# insightface brings a second OpenCV, which overwrites the first and needs a display's libraries.
	$(BIN)/pip uninstall --quiet -y opencv-python
	$(BIN)/pip install --quiet --force-reinstall --no-deps -c constraints.txt opencv-python-headless
	touch $@

# Makes the light install afresh in .venv-gate. It has no PyTorch, and only runs and serves bundles.
# `make gate EXTRAS=serve,video,heif` adds videos and HEIC photographs, whose wheels are under the GPL.
gate:
	$(PYTHON) -m venv --clear .venv-gate
	.venv-gate/bin/pip install --quiet -c constraints.txt './packaging/gate$(if $(EXTRAS),[$(EXTRAS)])'

# Tests that need real faces or weights read FIQA_LAB_TEST_DATA, and skip without it.
# Those of the JavaScript example skip until you run: npm install --prefix examples/javascript
# Any GPU is hidden, because many tests expect the CPU's results to the last digit.
test: install
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# Compares a GPU with the CPU on generated data. The timings come last, with nothing beside them.
test-gpu: install
	@$(BIN)/python -c "$$NAME_THE_GPU"
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 12 --dist worksteal -k 'not speed' \
		tests/test_gpu.py tests/test_model_steps.py tests/test_devices.py
	$(BIN)/pytest -q tests/test_gpu.py -k speed

# Runs the tests that only test-gpu runs, with the CPU standing in for the GPU.
test-fake-gpu: install
	CUDA_VISIBLE_DEVICES= FIQA_LAB_FAKE_GPU=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/test_gpu.py

define NAME_THE_GPU
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"Nothing was tested: PyTorch {torch.__version__} finds no GPU that it can use.")
print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
endef
export NAME_THE_GPU

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual into build/site. Any warning, such as for a broken link, fails the build.
docs: install
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/site
	@echo "Open build/site/index.html"

# Runs a small study that needs no download, and prints where its report is.
demo: install
	$(BIN)/python -m fiqa_lab eval

# Measures speed. It needs FIQA_LAB_TEST_DATA, and an otherwise idle machine.
bench: install
	$(BIN)/python -m experiments.speed.bench
	$(BIN)/python -m experiments.speed.gate
	$(BIN)/python -m experiments.speed.commands

# Checks each way to install the last commit, in a new environment. PART=gate checks only the light install.
check-install: install
	PYTHON=$(PYTHON) sh tests/check_install.sh $(PART)

# Pins the versions that are installed in .venv. insightface asks for opencv-python, which `install`
# removes again, so that gets the version of opencv-python-headless.
constraints: install
	$(BIN)/pip list --format=freeze --exclude-editable \
	  | grep -viE '^(nvidia-|cuda-|triton=|pip=|fiqa)' | sed 's/+.*//' \
	  | sed '/^opencv-python-headless==/{h;s/-headless//;G;}' > constraints.txt
