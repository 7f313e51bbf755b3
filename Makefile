PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# Without bytecode, each of pytest's workers spends half a minute on compiling the tests.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-examples chaos lint format docs benchmark screenshots install pin

demo: $(READY)
	@$(BIN)/allot up --demo

test: $(READY)
	@$(BIN)/python -m compileall -q libs services
	$(BIN)/pytest -n 3 --dist loadfile -m 'not slow and not examples' $(ARGS)

test-slow: $(READY) .venv-rivals/.installed
	RIVALS=$(CURDIR)/.venv-rivals/bin/python $(BIN)/pytest -n 3 --dist loadfile -m slow $(ARGS)

test-examples: $(READY) .venv-examples/.installed
	$(BIN)/pytest -n 2 --dist loadfile -m examples tests/researchers tests/slurm $(ARGS)

.venv-examples/.installed: examples/requirements.txt
	$(PYTHON) -m venv .venv-examples
	.venv-examples/bin/pip install --quiet --disable-pip-version-check -r examples/requirements.txt -e .
	@touch $@

.venv-rivals/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-rivals
	.venv-rivals/bin/pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	@touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

chaos: $(READY)
	$(BIN)/python -m tests.faults.chaos sqlite --faults 250
	$(BIN)/python -m tests.faults.chaos postgresql --faults 250

benchmark: $(READY)
	$(BIN)/python benchmarks/single_host.py
	$(BIN)/python benchmarks/submission_shortcut.py
	$(BIN)/python benchmarks/cli.py
	$(BIN)/python benchmarks/under_strain.py
	$(BIN)/python benchmarks/scale.py small
	$(BIN)/python benchmarks/scale.py large
	$(BIN)/python benchmarks/long_history.py
	$(BIN)/python benchmarks/console.py pages
	$(BIN)/python benchmarks/console.py preview
	$(BIN)/python benchmarks/researchers.py
	$(BIN)/python benchmarks/input_growth.py
	$(BIN)/python benchmarks/repairs.py
	$(BIN)/python benchmarks/ensembles.py

docs: $(READY)
	$(BIN)/python -m allot_docs site --strict

screenshots: $(READY)
	$(BIN)/python docs/screenshots.py

install: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Allot needs Python 3.11 or later: run make with PYTHON=/path/to/python3.11")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { rm -rf .venv; echo "This Python cannot make a virtual environment. On Debian and Ubuntu: apt install python3-venv"; exit 1; }
	@echo "Installing Allot and its dependencies into .venv (once; about a minute)"
	@$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e '.[server]'
	@$(BIN)/python -m compileall -q libs services
	@touch $@

# Needs uv.
pin:
	uv export --upgrade --all-extras --all-groups --no-emit-project --no-header --no-annotate --no-hashes > requirements-dev.txt
