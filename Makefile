PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
FIELD_SUITES := final-answer groups recall chomsky
SUITES ?= stack state-tracking flare $(FIELD_SUITES)

.PHONY: install run test test-slow test-all docs lint bench gpu-check kill-test stamp results leaderboard

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: $(INSTALLED)
	$(BIN)/pdabench fit --config configs/dyck_lstm.yaml

test: $(INSTALLED)
	$(PYTEST) -m 'not slow'

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

test-all: test test-slow

# The variable hides the theme's notice about its successor, which is not about this site.
docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/comparison.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/uncompiled_layer.py
	$(BIN)/python benchmarks/users_layer.py
	$(BIN)/python benchmarks/drawing.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/release.py
	$(BIN)/python benchmarks/time_to_answer.py
	$(BIN)/python benchmarks/stock_trainer.py
	$(BIN)/python benchmarks/long_strings.py
	$(BIN)/python benchmarks/backbones.py
	$(BIN)/python benchmarks/mixers.py
	$(BIN)/python benchmarks/falsify.py
	$(BIN)/python benchmarks/certify.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/languages.py
	$(BIN)/python benchmarks/large_report.py

gpu-check: $(INSTALLED)
	$(BIN)/python benchmarks/gpu_check.py

kill-test: $(INSTALLED)
	$(BIN)/python benchmarks/kill_and_resume.py

stamp: $(INSTALLED)
	$(BIN)/python tests/stamp.py $(RAISE)

results: $(INSTALLED)
	set -e; for suite in $(SUITES); do for file in suites/results/$$suite-quick-*.json; do \
	  backbone=$${file##*-quick-}; \
	  languages=$$(grep -o '"language":"[^"]*' $$file | cut -d'"' -f4 | paste -sd,); \
	  case " $(FIELD_SUITES) " in *" $$suite "*) seeds=5;; *) seeds=8;; esac; \
	  $(BIN)/pdabench compare --suite $$suite --backbones $${backbone%.json} --out runs/$$suite \
	    --languages $$languages --seeds $$seeds --jobs 2 --retrain --only --store $$file; \
	done; done
	$(BIN)/python docs/write_results.py

leaderboard: $(INSTALLED)
	$(BIN)/python -m pdabench.pages.suite.leaderboard build/leaderboard/index.html
