PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
# The environment that `make run` serves from, which has no test tools.
RUN := .build/run
# Environments with the test tools: one with a compiled wheel, one with the oldest dependencies.
COMPILED := .build/compiled
LOWEST := .build/lowest
SOURCES := actors grammar protocols uniform twisted typings hatch_build.py mypyc_setup.py
PIP_INSTALL := pip install --disable-pip-version-check --quiet --constraint constraints.txt
# Many tests wait on other processes, so there are more workers than cores.
WORKERS ?= $(shell echo $$(($$(nproc) + 4)))
PYTEST := pytest --numprocesses=$(WORKERS)
# pip compiles no bytecode for `make run`, which saves seconds, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run cluster build test test-compiled test-lowest test-opensearch test-crashes fuzz lint format
.PHONY: test-faults bench node-clients tools clean FORCE

run: build
	$(RUN)/bin/twistd --nodaemon --pidfile= uniform -c playbooks/quickstart.uniform

cluster: build
	deploy/local-cluster $(RUN)/bin/uniform .build/cluster

build: $(RUN)/installed
	@$(RUN)/bin/python -P -c 'import uniform.compiled__mypyc' 2>/dev/null || echo \
		"Uniform is plain Python here, which is slower. To compile it, install a C compiler" \
		"and Python's headers, and delete $(RUN)."

test: $(READY)
	$(BIN)/$(PYTEST)

test-compiled: $(COMPILED)/installed
	UNIFORM_COMPILE=yes $(COMPILED)/bin/$(PYTEST)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/$(PYTEST)

test-opensearch: $(READY) .tools/opensearch
	$(BIN)/pytest -m opensearch tests/workers

test-crashes: $(COMPILED)/installed
	CRASH_ROUNDS=200 $(COMPILED)/bin/pytest --timeout=0 tests/journal/test_crashes.py

test-faults: $(COMPILED)/installed
	FAULTS=$(or $(FAULTS),200) $(COMPILED)/bin/pytest --capture=no tests/cluster/test_faults.py

fuzz: $(READY)
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(or $(SECONDS_EACH),600) $(TARGETS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(COMPILED)/installed
	$(COMPILED)/bin/python -m benchmarks $(PARTS)

node-clients:
	npm install --prefix tests/clients --no-package-lock --no-audit --no-fund

tools: .tools/minio-server .tools/botocore-query .tools/mycli

# On its own, as it needs an older cryptography than the tests run against.
.tools/mycli:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet mycli==2.30.1

# The last release that speaks SQS's Query protocol.
.tools/botocore-query:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet botocore==1.31.80

.tools/%:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge $*

clean:
	rm -rf .build .tools .venv dist tests/clients/node_modules

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP_INSTALL) --editable '.[dev]'
	touch $@

# Each of these two files changes only when its text does. Unlike the sources' own times, a checksum
# also shows that a file was deleted or renamed.
replace_if_changed = cmp -s $@.new $@ && rm $@.new || mv $@.new $@

.build/sources: FORCE
	@mkdir -p .build
	@find $(SOURCES) -name __pycache__ -prune -o -type f ! -name dropin.cache -exec cksum {} + \
		| sort >$@.new
	@$(replace_if_changed)

.build/compiler: FORCE
	@mkdir -p .build
	@echo "$$UNIFORM_COMPILE $$CC $$(command -v cc)" >$@.new
	@$(replace_if_changed)

$(RUN)/ready: pyproject.toml constraints.txt .build/compiler
	@echo "Creating $(RUN), and installing what the build needs"
	@$(PYTHON) -m venv $(RUN)
	@$(RUN)/bin/$(PIP_INSTALL) --no-compile hatchling
	@$(RUN)/bin/python -c 'import hatchling.build as b; \
		print("hatchling", *b.get_requires_for_build_wheel(), sep="\n")' >$(RUN)/requirements.txt
	@$(RUN)/bin/$(PIP_INSTALL) --no-compile --requirement $(RUN)/requirements.txt
	@touch $@

$(RUN)/installed: $(RUN)/ready .build/sources
	@echo "Building Uniform"
	@$(RUN)/bin/python -m hatchling build --clean --target wheel --directory $(RUN)/dist
	@echo "Installing Uniform"
	@$(RUN)/bin/$(PIP_INSTALL) --no-compile $(RUN)/dist/*.whl --force-reinstall --no-deps
	@$(RUN)/bin/$(PIP_INSTALL) --no-compile $(RUN)/dist/*.whl
	@touch $@

# By way of an sdist, which shows that an sdist has all that compiling needs.
$(COMPILED)/installed: $(READY) .build/sources
	rm -rf $(COMPILED)
	$(PYTHON) -m venv $(COMPILED)
	UNIFORM_COMPILE=yes $(BIN)/python -m build --outdir $(COMPILED)/dist
	$(COMPILED)/bin/$(PIP_INSTALL) "$$(echo $(COMPILED)/dist/*.whl)[dev]"
	touch $@

# Each dependency is pinned to its lower bound. The rest are the newest that agree with those.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) -c 'import sys, tomllib; \
		print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
		<pyproject.toml | sed 's/>=/==/' >$(LOWEST)/requirements.txt
	$(LOWEST)/bin/pip install --quiet --requirement $(LOWEST)/requirements.txt --editable '.[dev]'
	touch $@
