PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Every run of the demo gets a folder of its own, since detcli overwrites nothing.
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find detcli/ops/csrc -type f)
# Without isolation the build folder stays valid, so only changed kernels are compiled again.
INSTALL := $(BIN)/pip install --no-build-isolation --config-settings=build-dir=build/dev

.PHONY: setup demo test lint bench smoke-wheel

setup: $(VENV)/.dev

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip scikit-build-core nanobind cmake ninja
	touch $@

$(VENV)/.product: $(VENV)/.tools $(BUILD_INPUTS)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.tools $(BUILD_INPUTS)
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.product

demo: $(VENV)/.product
	$(BIN)/detcli data synth $(DEMO)/shapes
	$(BIN)/detcli train --config smoke-yolov2 --data $(DEMO)/shapes --out $(DEMO)/boxes
	$(BIN)/detcli eval --model $(DEMO)/boxes --min bbox.AP50=0.8
	$(BIN)/detcli predict $(DEMO)/shapes/val --model $(DEMO)/boxes --out $(DEMO)/boxes-pictures
	@echo "The pictures are in $(DEMO)/boxes-pictures"

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

smoke-wheel: setup
	scripts/smoke_wheel.sh $(BIN)/python

bench: setup
	$(BIN)/python scripts/bench_ops.py
