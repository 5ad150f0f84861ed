# Checks of the code. Included by the Makefile.
.PHONY: lint format lint-packages

CXX_FILES := $(sort $(shell find src ps collectives moe experiments tests docs -name '*.cpp' -o -name '*.h' -o -name '*.cu' | grep -v ^tests/data))
LINT_TOOLS := $(BUILD)/venv-lint/bin

# From version 22 on it passes over system headers, which take two thirds of the time before that.
# The analyser's budget for each function is cut to a tenth, and it starts from every function, even one
# that it has passed through from a caller. In shallow mode it follows only short calls. That takes under
# half the time, and reaches more of each function before the budget ends (in moe 99%, against 97%), but
# misses a fault that shows only through a longer callee.
CLANG_TIDY ?= clang-tidy-22
TIDY_FLAGS = $(LANGUAGE) -Xclang -analyzer-config -Xclang max-nodes=20000,mode=shallow -Xclang -analyzer-inlining-mode=all
export CLANG_TIDY

$(LINT_TOOLS)/ruff:
	$(call make_venv,ruff==0.17.8 mypy==2.5.0)

lint-packages:
	@scripts/install-packages lint

# It reads the compiler's units, in half the time that single sources take. An unused using-declaration or
# alias is found only while its source is compiled alone. An object is out of date whenever any header
# that it includes is, so it stands in for them.
tidied = $(patsubst $(BUILD)/%.o,$(BUILD)/tidy/%.ok,$(call units,$(1)))
define tidy
@mkdir -p $(@D) && echo "tidy $*"
@$(CLANG_TIDY) --quiet --config-file=.clang-tidy $(TIDY_OPTIONS) $< -- $(TIDY_FLAGS) $(TIDY_HEADER:%=-include-pch %) \
  > $@.log 2>&1 || { cat $@.log; exit 1; }
@mv $@.log $@
endef
$(BUILD)/tidy/obj/%.ok: %.cpp $(BUILD)/obj/%.o .clang-tidy | lint-packages
	$(tidy)
$(BUILD)/tidy/unity/%.ok: $(UNIT_FILE) $(BUILD)/unity/%.o .clang-tidy | lint-packages
	$(tidy)
$(call units,$(ALL_SOURCES)):  # named, or make would delete those that only these rules need

# The analyser would spend minutes on the branches of GoogleTest's macros.
$(call tidied,$(filter tests/%,$(ALL_SOURCES))): private TIDY_OPTIONS = '--checks=-clang-analyzer-*'

# Precompiled headers save time here too. $(1): the header; $(2): the sources that use it.
CLANG ?= $(subst clang-tidy,clang++,$(CLANG_TIDY))
define precompile_for_tidy
$(call tidied,$(2)): | $(BUILD)/tidy/$(1).pch
$(call tidied,$(2)): private TIDY_HEADER = $(BUILD)/tidy/$(1).pch
endef
$(BUILD)/tidy/%.pch: $(BUILD)/precompiled/%.h.gch | lint-packages
	@mkdir -p $(@D)
	@$(CLANG) $(LANGUAGE) -w -fpch-instantiate-templates -Xclang -fno-pch-timestamp -x c++-header \
	  scripts/precompiled/$*.h -o $@
$(eval $(call precompile_for_tidy,standard,$(ON_STANDARD)))
$(eval $(call precompile_for_tidy,base,$(ON_BASE)))
$(eval $(call precompile_for_tidy,tests,$(SUITES)))

lint: $(LINT_TOOLS)/ruff $(call tidied,$(ALL_SOURCES))  ## check format, includes and types
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT_TOOLS)/python scripts/check_includes.py
	$(LINT_TOOLS)/ruff format --check --quiet
	$(LINT_TOOLS)/ruff check --quiet
	$(LINT_TOOLS)/mypy
	$(LINT_TOOLS)/mypy $(wildcard experiments/labs/solutions/*.py experiments/labs/solutions/*/*.py)

format: $(LINT_TOOLS)/ruff lint-packages  ## format all code
	@clang-format -i $(CXX_FILES)
	@$(LINT_TOOLS)/ruff check --quiet --select I --fix && $(LINT_TOOLS)/ruff format --quiet
