PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed

# Paths reach the shell through the environment, unexpanded, so spaces, quotes and $ in them stay text.
override VIDEOS := $(value VIDEOS)
override STORE := $(value STORE)
override RUN := $(value RUN)
override DETECTOR := $(value DETECTOR)
override CITYSCAPES := $(value CITYSCAPES)
export VIDEOS STORE RUN DETECTOR CITYSCAPES

.PHONY: help install demo extract-features train reproduce bench test test-slow lint

help:
	@echo 'make demo                        run everything on a drawn street world, offline'
	@echo 'make extract-features VIDEOS=... STORE=... [DETECTOR=...] [ARGS=...]'
	@echo 'make train STORE=... RUN=... [ARGS=...]'
	@echo 'make reproduce CITYSCAPES=... [DETECTOR=...] [ARGS=...]'
	@echo 'make test | test-slow | lint | bench'

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps trackeval  # an oracle for tests; its OpenCV would replace ours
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

reproduce: $(INSTALLED)
	$(if $(CITYSCAPES),,$(error Give CITYSCAPES=..., the folder that holds gtFine and leftImg8bit_sequence))
	@exec $(BIN)/f2f reproduce "$$CITYSCAPES" $${DETECTOR:+--detector "$$DETECTOR"} $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python benchmarks/interfaces.py main $(ARGS)
	$(BIN)/python benchmarks/live.py $${DETECTOR:+--detector "$$DETECTOR"}
	$(BIN)/python benchmarks/scoring.py

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-slow: $(INSTALLED)
	OMP_WAIT_POLICY=passive $(BIN)/pytest -m slow --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p f2f
	$(BIN)/lint-imports
