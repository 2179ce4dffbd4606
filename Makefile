PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# The tests run side by side, so their threads must not spin, nor Ray's workers give way.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive RAY_worker_niceness=0 \
	"$(BIN)/pytest" --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint benchmarks

demo: $(VENV)/.installed
	mkdir -p demo-output
	cd demo-output && export SKYEMBED_STORE=demo.store && \
	"$(BIN)/embed" preview --dataset demo --adapt --out preview.png && \
	"$(BIN)/embed" run --dataset demo --backbone dinov2-small --adapt && \
	"$(BIN)/heads" fit probe && \
	"$(BIN)/heads" predict probe --out predictions.csv && \
	"$(BIN)/analyze" similar --id lens/000 -k 5 && \
	"$(BIN)/analyze" novelty --out novelty.csv && \
	"$(BIN)/analyze" report
	@echo 'To explore and label: "$(BIN)/analyze" serve --store demo-output/demo.store'
	@echo "Open demo-output/report.html"

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

benchmarks: $(VENV)/.installed-dev
	PATH="$(BIN):$$PATH" benchmarks/run "$(DATA)" $(ONLY)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet --editable .
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet $(PIP_FLAGS) --editable '.[dev]'
	touch "$@" "$(VENV)/.installed"
