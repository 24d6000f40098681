# `make run` and `make test` each install all that they need into .venv.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: run test lint bench bench-all redis servers

run: .venv/installed redis
	$(BIN)/lookonce run --config config.toml $(if $(MODEL),--model "$$MODEL") $(ARGS)

test: lint redis servers
	GOMP_SPINCOUNT=5000 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/installed-dev redis servers
	$(INSTALL) --editable ".[bench]"
	$(BIN)/python -m benchmarks.pipeline --chart docs/speed.png $(ARGS)

bench-all: bench
	for name in engines head sampling motion inputs commands cluster archive cameras subscribers tracking gpu; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lookonce needs Python 3.11 or later: set PYTHON")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@

# conda-forge's build comes first, because it needs no root and starts no service.
redis: .venv/installed
ifeq ($(shell command -v redis-server || command -v valkey-server || command -v $(BIN)/redis-server),)
ifneq ($(CONDA),)
	$(CONDA) create --quiet --yes --prefix "$(CURDIR)/.venv/redis" --override-channels -c conda-forge redis-server=8.8.0
	ln -sf ../redis/bin/redis-server ../redis/bin/redis-cli $(BIN)/
else ifneq ($(shell command -v apt-get),)
	$(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes redis-server
else ifneq ($(shell command -v dnf),)
	$(SUDO) dnf install --assumeyes redis
else
	brew install redis
endif
endif

# An RTSP server, an S3 server and Compose. The tests and benchmarks that need one are skipped without it.
servers: .venv/installed
ifneq ($(CONDA),)
ifeq ($(wildcard .venv/servers),)
	$(CONDA) create --quiet --yes --prefix "$(CURDIR)/.venv/servers" --override-channels -c conda-forge \
		mediamtx=1.17.1 minio-server=2025.01.20.14.49.07 docker-compose=5.5.1
	ln -sf $(addprefix ../servers/bin/,mediamtx minio docker-compose) $(BIN)/
endif
endif
