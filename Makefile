PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed-$(PYTHON_VERSION)

has_right_version = $(1) --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).'

.PHONY: demo test lint benchmark

demo: $(INSTALLED)
	$(BIN)/accelerate launch --num_processes 1 --num_machines 1 --dynamo_backend no \
		run_scripts/run_glue_like.py configs/demo/config.yaml --overwrite_output_dir
	$(BIN)/python configs/demo/show_answers.py runs/demo

# A file's tests stay in one process, because they share trained models and working folders.
test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(INSTALLED)
	$(BIN)/pip install -q -c constraints.txt -e '.[benchmark]'
	$(BIN)/python -m benchmarks.speed --data_dir $(DATA_DIR)

$(INSTALLED): pyproject.toml constraints.txt
	@if ! $(call has_right_version,$(BIN)/python); then \
		$(call has_right_version,$(PYTHON)) || { \
			echo "$(PYTHON) is missing or is not Python $(PYTHON_VERSION). Install that, or name it: make PYTHON=PATH" >&2; \
			exit 1; \
		}; \
		$(PYTHON) -m venv --clear .venv; \
	fi
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
