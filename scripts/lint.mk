# Checks of the code. Included by the Makefile.
.PHONY: lint format lint-packages

CXX_FILES := $(sort $(shell find src ps collectives moe experiments tests docs -name '*.cpp' -o -name '*.h' -o -name '*.cu' | grep -v ^tests/data))
LINT_TOOLS := $(BUILD)/venv-lint/bin

# From version 22 on it passes over system headers, which take two thirds of the time before that.
# The analyser's budget for each function is cut to a tenth.
CLANG_TIDY ?= clang-tidy-22
TIDY_FLAGS = $(LANGUAGE) -Xclang -analyzer-config -Xclang max-nodes=20000
export CLANG_TIDY

$(LINT_TOOLS)/ruff:
	$(call make_venv,ruff==0.17.8 mypy==2.5.0)

lint-packages:
	@scripts/install-packages lint

# An object is out of date whenever any header that it includes is, so it stands in for them.
$(foreach source,$(ALL_SOURCES),$(eval $(BUILD)/tidy/$(source:.cpp=.ok): $(call units,$(source))))
$(BUILD)/tidy/%.ok: %.cpp .clang-tidy tests/.clang-tidy | lint-packages
	@mkdir -p $(@D) && echo "tidy $*.cpp"
	@$(CLANG_TIDY) --quiet $*.cpp -- $(TIDY_FLAGS) $(TIDY_HEADER:%=-include-pch %) > $@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@

# Precompiled headers save half the time here too. $(1): the header; $(2): the sources that use it.
CLANG ?= $(subst clang-tidy,clang++,$(CLANG_TIDY))
define precompile_for_tidy
$(2:%.cpp=$(BUILD)/tidy/%.ok): | $(BUILD)/tidy/$(1).pch
$(2:%.cpp=$(BUILD)/tidy/%.ok): private TIDY_HEADER = $(BUILD)/tidy/$(1).pch
endef
$(BUILD)/tidy/%.pch: $(BUILD)/precompiled/%.h.gch | lint-packages
	@mkdir -p $(@D)
	@$(CLANG) $(LANGUAGE) -w -fpch-instantiate-templates -Xclang -fno-pch-timestamp -x c++-header \
	  scripts/precompiled/$*.h -o $@
$(eval $(call precompile_for_tidy,standard,$(ON_STANDARD)))
$(eval $(call precompile_for_tidy,base,$(ON_BASE)))
$(eval $(call precompile_for_tidy,tests,$(SUITES)))

lint: $(LINT_TOOLS)/ruff $(ALL_SOURCES:%.cpp=$(BUILD)/tidy/%.ok)  ## check format, includes and types
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT_TOOLS)/python scripts/check_includes.py
	$(LINT_TOOLS)/ruff format --check --quiet
	$(LINT_TOOLS)/ruff check --quiet
	$(LINT_TOOLS)/mypy
	$(LINT_TOOLS)/mypy $(wildcard experiments/labs/solutions/*.py experiments/labs/solutions/*/*.py)

format: $(LINT_TOOLS)/ruff lint-packages  ## format all code
	@clang-format -i $(CXX_FILES)
	@$(LINT_TOOLS)/ruff check --quiet --select I --fix && $(LINT_TOOLS)/ruff format --quiet
