RELEASE := python$(shell cat .python-version)
PYTHON ?= $(RELEASE)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: train test test-all lint benchmark install

train: $(INSTALLED)
	$(BIN)/rnnlab train char_lm

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(TEST_OPTIONS)

test-all: TEST_OPTIONS = --all
test-all: test

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python benchmarks

install: $(INSTALLED)

$(INSTALLED): PACKAGES = --constraint constraints.txt --editable ".[dev]"
# The peers need an older PyTorch, and so an environment of their own.
.venv-benchmark/installed: PACKAGES = --editable ".[benchmark]"

# uv unpacks PyTorch's gigabytes in a third of pip's time.
%/installed: pyproject.toml constraints.txt .python-version
	test -x $*/bin/$(RELEASE) || $(PYTHON) -m venv --clear $*
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --system-certs --python $* $(PACKAGES)
	touch $@
