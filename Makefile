PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# Paths reach the shell through the environment, unexpanded, so spaces, quotes and $ in them stay text.
override VIDEOS := $(value VIDEOS)
override STORE := $(value STORE)
override RUN := $(value RUN)
override DETECTOR := $(value DETECTOR)
export VIDEOS STORE RUN DETECTOR

.PHONY: help install demo extract-features train test test-slow lint

help:
	@echo 'make demo                        run everything on a drawn street world, offline'
	@echo 'make extract-features VIDEOS=... STORE=... [DETECTOR=...] [ARGS=...]'
	@echo 'make train STORE=... RUN=... [ARGS=...]'
	@echo 'make test | test-slow | lint'

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/f2f demo $(ARGS)

# VIDEOS is one path if such a path exists, and otherwise a list or a pattern.
extract-features: $(INSTALLED)
	$(if $(and $(VIDEOS),$(STORE)),,$(error Give both VIDEOS=... and STORE=...))
	@if [ -e "$$VIDEOS" ]; then set -- "$$VIDEOS"; else set -- $$VIDEOS; fi; \
	exec $(BIN)/f2f extract "$$@" --store "$$STORE" $${DETECTOR:+--detector "$$DETECTOR"} $(ARGS)

train: $(INSTALLED)
	$(if $(and $(STORE),$(RUN)),,$(error Give both STORE=... and RUN=...))
	@exec $(BIN)/f2f train "$$STORE" --run "$$RUN" $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -m 'not slow' $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p f2f
	$(BIN)/lint-imports
