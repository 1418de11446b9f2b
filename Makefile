PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
RECIPE ?= quickstart
OUT ?= runs/$(basename $(notdir $(RECIPE)))

.PHONY: train test test-slow test-gpu gpu-check bench docs lint install

train: .venv/train.stamp
	$(BIN)/turngym train $(RECIPE) --out $(OUT) $(ARGS)

test: install
	$(BIN)/pytest -n 2 -m 'not slow' $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 -m slow --dist loadfile $(ARGS)

# These two install nothing if $(PYTHON) has turngym and pytest already, as on a GPU machine with no network.
READY = $(shell $(PYTHON) -c 'import pytest, turngym.envs; print("yes")' 2>/dev/null)
GPU_PYTHON = $(if $(READY),$(PYTHON),$(MAKE) -s install && $(BIN)/python)

test-gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no CUDA device")'
	$(GPU_PYTHON) -m pytest -m cuda $$(grep -rl mark.cuda tests --include='test_*.py') $(ARGS)

gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu_check $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.run $(ARGS)

docs: install
	$(BIN)/python docs/generate_settings.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/dev.stamp

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("turngym needs Python 3.11 or newer: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/train.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing turngym and PyTorch into .venv"
	$(PIP) --editable '.[train]'
	@touch $@

# mypy and editors do not follow setuptools' package-dir, so they get the same layout as links.
.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing turngym, PyTorch and the test tools into .venv"
	$(PIP) --editable '.[train,dense,parquet,mcp,swe,webshop,textarena,gem,ray,trl,tensorboard,wandb,dev]'
	@mkdir -p .venv/types/turngym
	@for name in sandbox envs agents trainers cli; do ln -sfn ../../../$$name .venv/types/turngym/$$name; done
	@touch .venv/train.stamp $@
