# Each target sets up what it needs in .venv. Extra arguments go in ARGS, as in `make bench ARGS=peers`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: run test test-pythons loadtest bench examples spark

# Only a folder is ever given the demo: an empty Redis may be a real store that awaits its first model.
run: $(VENV)/.train
	@store="$${FMSERVE_STORE:-model_store}"; case "$$store" in *://*|*.fm) ;; *) \
	    [ -f "$$store" ] || [ -n "$$("$(BIN)/fmserve" versions 2>/dev/null)" ] || "$(BIN)/fmserve" demo;; esac
	@exec "$(BIN)/fmserve" serve $(ARGS)

test: $(VENV)/.dev .venv-clients/installed
	@scripts/get-programs "$(BIN)" redis-server minio promtool chromium nginx wrk cc curl openssl git docker-compose
	scripts/run-checks $(ARGS)

# The tests of swaps, on the oldest and the newest Python that the package claims.
test-pythons: $(VENV)/.dev
	scripts/test-swaps-on 3.11 "$(BIN)"
	scripts/test-swaps-on 3.14 "$(BIN)"

loadtest: $(VENV)/.dev
	"$(BIN)/python" -m loadtest.run $(ARGS)

bench: $(VENV)/.dev
	@scripts/get-programs "$(BIN)" redis-server wrk cc
	"$(BIN)/python" -m loadtest.bench $(ARGS)

examples: $(VENV)/.dev
	@scripts/get-programs "$(BIN)" go javac gson
	"$(BIN)/pytest" examples/test_callers.py $(ARGS)

# docs/spark.md, on a local Spark that listens only on loopback.
spark: $(VENV)/.dev .venv-spark/installed
	@scripts/get-programs "$(BIN)" javac
	"$(BIN)/pytest" examples/test_spark.py $(ARGS)

# Triton's and KServe's clients have an environment of their own, since KServe pins a server's worth of packages. So
# has Spark, which fmserve must not need.
.venv-clients/installed: tests/clients/requirements.txt
.venv-spark/installed: examples/spark/requirements.txt
.venv-clients/installed .venv-spark/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch "$@"

$(VENV)/.train $(VENV)/.dev: $(VENV)/.%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fmserve needs Python 3.11 or later: set PYTHON")'
	[ -x "$(BIN)/pip" ] || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable '.[$*]'
	@touch "$@"
