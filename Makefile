# Each target installs what it lacks into .venv, and then works.
BIN := .venv/bin
# Options for the command that a target runs, as in: make test ARGS="-m '' -x"
ARGS :=

.PHONY: demo test bench lint lock schemas

demo: .venv/.has-app
	$(BIN)/tollbox demo

# Many tests wait, so there are more workers than cores. Each new process needs the bytecode cache.
test: .venv/.has-dev
	$(BIN)/tollbox setup
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 $(ARGS)

bench: .venv/.has-bench
	$(BIN)/tollbox setup
	$(BIN)/python -m bench $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/.has-app
	$(BIN)/python scripts/write_schemas.py

# Keeps the versions that still fit; ARGS=--upgrade takes the newest.
COMPILE := UV_SYSTEM_CERTS=1 $(BIN)/uv pip compile pyproject.toml --quiet --universal \
	--python-version 3.11 --no-annotate --custom-compile-command 'make lock' $(ARGS)
lock: .venv/.has-app
	$(COMPILE) --group dev --group bench -o requirements/bench.txt
	$(COMPILE) --group dev -c requirements/bench.txt -o requirements/dev.txt
	$(COMPILE) -c requirements/bench.txt -o requirements/app.txt
	$(BIN)/python scripts/lock_sandbox.py $(ARGS)

.venv/.has-%: requirements/%.txt pyproject.toml
	@sh scripts/install.sh $<
	@touch $@
