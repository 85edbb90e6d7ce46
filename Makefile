# Everything is installed below this directory: uv in .tools, the project in .venv.
PYTHON ?= python3
DATA := $(or $(GPUINVARIANTS_DATA),../shared/data)
UV := .tools/bin/uv
BIN := .venv/bin
VIEWER := gpuinvariants/labeling/static/vendor/openseadragon
INSTALL := $(UV) pip install --quiet --compile-bytecode --python .venv

.PHONY: update-viewer demo test lint bench saco-table accuracy pictures soak packaging gpu-check

demo: .venv/.runs
	$(BIN)/gpuinvariants demo --out demo

test: .venv/.tests
	$(BIN)/pytest --numprocesses auto --maxprocesses 4
	$(BIN)/pytest benchmarks --small --quiet --benchmark-disable

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror kernels/*.cu kernels/*.cuh tests/cuda_on_cpu/cuda.h
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/.tests
	$(INSTALL) --group bench
	mkdir -p build
	$(BIN)/pytest benchmarks --benchmark-json build/benchmarks.json
	$(BIN)/python -m benchmarks.figures build/benchmarks.json

saco-table: .venv/.tests
	$(BIN)/python -m benchmarks.saco_table $(wildcard $(DATA)/crops/*)

accuracy: .venv/.tests
	$(BIN)/python -m benchmarks.defaults_table $(DATA)
	$(BIN)/python -m benchmarks.season_coverage

pictures: .venv/.tests
	$(BIN)/python -m docs.pictures.draw
	xvfb-run --auto-servernum --server-args "-screen 0 1600x1000x24" $(BIN)/python -m docs.pictures.draw_napari

soak: .venv/.tests
	KILLS=50 $(BIN)/pytest tests/station/test_faults.py

packaging: .venv/.tests
	UV=$(abspath $(UV)) bash .ci/packaging

# Replaces the review page's viewer with the latest release. The first line of its script states the version.
update-viewer:
	mkdir -p build/viewer
	cd build/viewer && tar --extract --gzip --file "$$(npm pack --silent openseadragon@latest)"
	cp build/viewer/package/LICENSE.txt build/viewer/package/build/openseadragon/openseadragon.min.js $(VIEWER)

gpu-check:
	PYTHON=$(PYTHON) bash .ci/gpu-check

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

# uv takes an installed Python of the version in .python-version, and downloads one only if there is none.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --python-preference system .venv

.venv/.runs: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/.tests: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --editable '.[cluster,cnn,formats]' --group test --group lint
	touch $@ .venv/.runs
