# The only build. `make help` lists the targets.

BUILD  ?= build
PYTHON ?= $(firstword $(wildcard $(CONDA_PREFIX:%=%/bin/python3) /usr/bin/python3) python3)
ARCH   ?= $(if $(filter aarch64 arm64,$(shell uname -m)),-mcpu=native,-march=native)
CORES  := $(shell nproc)
RANKS  ?= $(shell [ $(CORES) -ge 4 ] && echo 4 || echo 2)
export CXX PYTHON

# A compiler can take a GiB, so a laptop's memory may allow fewer than its cores.
GIBS := $(shell { awk '/MemTotal/ { printf "%.0f\n", $$2 * 1024 }' /proc/meminfo; cat /sys/fs/cgroup/memory.max; } 2>/dev/null | \
  awk '/^[0-9]/ { print int($$1 / 2^30) }')
JOBS ?= $(shell printf '%s\n' $(CORES) $(GIBS:0=1) | sort -n | head -n 1)
MAKEFLAGS += $(JOBS:%=-j%) --no-builtin-rules --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all help demo clean FORCE

all: $(BUILD)/synclab $(BUILD)/libsynclab.so compile_commands.json  ## build the program and the library

help:  ## list the targets
	@grep -hE '^[a-z][a-zN0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 20

clean:  ## remove everything that was built
	rm -rf $(BUILD) compile_commands.json

demo: $(BUILD)/synclab  ## compare ps, ring and tree on tiny (RANKS=N), then show incast
	@mkdir -p runs/demo
	@cat $(sort $(LIBRARY_SOURCES) $(PROGRAM_SOURCES)) > runs/demo/source.txt
	@for sync in ps ring tree; do \
	  echo "Training tiny on synclab's own source with --sync $$sync on $(RANKS) ranks"; \
	  scripts/mpirun -np $(RANKS) $< train --sync $$sync --data runs/demo/source.txt \
	    --steps 150 --out runs/demo/$$sync.h5 --overwrite > /dev/null || exit; \
	done
	@echo && $< show runs/demo/ps.h5 runs/demo/ring.h5 runs/demo/tree.h5
	@echo && scripts/incast-demo $< runs/demo

# ---- Libraries. Make installs what is missing, writes this file, and starts again with it.

ifneq ($(filter-out help clean cuda-toolkit dist uninstall,$(or $(MAKECMDGOALS),all)),)
include $(BUILD)/libraries.mk
endif

PACKAGES := ompi-c ucx hwloc hdf5 eigen3 fmt icu-uc icu-i18n
$(BUILD)/libraries.mk: scripts/install-packages
	@scripts/install-packages build
	@scripts/install-packages shape || echo "Going on: only synclab shape needs that."
	@mkdir -p $(@D)
	@{ echo "LIBRARY_FLAGS := $$(pkg-config --cflags $(PACKAGES) | sed -E 's/(^| )-I/ -isystem /g')"; \
	   pkg-config --max-version=11.99 fmt || echo "LIBRARY_FLAGS += -DFMT_DEPRECATED_HEAVY_CORE"; \
	   echo "LIBRARIES := $$(pkg-config --libs $(PACKAGES)) -lboost_program_options -lboost_context"; } > $@

# ---- Compiling

OPTIMISE ?= -O2
OPTIMISE_KERNELS ?= -O3
# GCC 12 misreports std::string's operator+ under -Wrestrict.
WARNINGS := -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-restrict $(WERROR)
LANGUAGE  = -std=c++20 -Isrc -I. -Isrc/compat/include $(LIBRARY_FLAGS) $(CUDA_FLAGS) -DOMPI_SKIP_MPICXX $(CPPFLAGS)
CODE      = $(OPTIMISE) $(ARCH) -fPIC -fno-semantic-interposition -fopenmp -fno-math-errno $(CXXFLAGS)

sources = $(sort $(shell find $(1) -name '*.cpp'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

include scripts/units.mk
include src/device/cuda/cuda.mk
LIBRARY_SOURCES := $(filter-out $(LEFT_OUT),$(call sources,src ps collectives moe)) $(CUDA_KERNELS)
PROGRAM_SOURCES := $(filter-out experiments/peers/% experiments/labs/%,$(call sources,experiments))

# Writes what the command $(1) prints, but only when that changes. So only then is anything rebuilt,
# and two makes of a finished build, as .ci/run has, write nothing that they share.
define remember
@mkdir -p $(@D); $(1) | cmp -s - $@ || $(1) > $@
endef

COMPILE = $(CXX) $(LANGUAGE) $(CODE) $(WARNINGS) $(EXTRA) -MMD -MP

$(BUILD)/flags: FORCE
	$(call remember,echo '$(CXX) $(LANGUAGE) $(CODE)')

$(BUILD)/obj/%.o: %.cpp $(BUILD)/flags
	@mkdir -p $(@D) && echo "compile $<"
	@$(COMPILE) $(PRECOMPILED:%=-include %) -c $< -o $@

# A precompiled header saves seconds for each object. $(1): the header; $(2): the sources that use it.
define precompile
$(sort $(call objects,$(2)) $(call units,$(2))): $(BUILD)/precompiled/$(1).h.gch
$(sort $(call objects,$(2)) $(call units,$(2))): private PRECOMPILED = $(BUILD)/precompiled/$(1).h
-include $(BUILD)/precompiled/$(1).h.d
endef
$(BUILD)/precompiled/%.h.gch: scripts/precompiled/%.h $(BUILD)/flags
	@mkdir -p $(@D) && echo '#include "$<"' > $(@:.gch=)
	@$(COMPILE) -x c++-header -c $< -o $@
ON_STANDARD := $(call sources,src/core src/io src/network src/sim src/record src/compat)
ON_BASE := $(filter-out %/build_info.cpp,$(call sources,src/comm src/model src/sync src/train src/runtime src/synclab ps collectives moe experiments))
$(eval $(call precompile,standard,$(ON_STANDARD)))
$(eval $(call precompile,base,$(ON_BASE)))

# No run times these two units, and -O1 compiles in three quarters of the time. A precompiled header
# would bring its own level with it.
UNTIMED := $(BUILD)/unity/launch.o $(BUILD)/unity/explain.o
$(UNTIMED): private EXTRA = $(OPTIMISE:-O2=-O1)
$(UNTIMED): private PRECOMPILED =

# The arithmetic. Eigen's register types carry attributes that templates drop, harmlessly. Left free
# to fuse, a compiler rounds the end of a row differently, and bits would depend on where chunks end.
$(BUILD)/obj/src/device/cpu/%.o: EXTRA = $(OPTIMISE_KERNELS) -ffp-contract=off -DNDEBUG -Wno-ignored-attributes

# In an archive, git has written the commit into .commit.
COMMIT = $(or $(shell [ -e .git ] && git describe --always --dirty --abbrev=12 2>/dev/null),$(shell grep -oE '^[0-9a-f]{12}' .commit),unknown)
BUILD_INFO = -DSYNCLAB_COMMIT="\"$(COMMIT)\"" -DSYNCLAB_FLAGS="\"$(strip $(CODE))\""
# Everything links this object. So with the list of objects here, deleting a source links all again.
$(BUILD)/commit: FORCE
	$(call remember,echo '$(COMMIT) $(LIBRARY_OBJECTS) $(PROGRAM_OBJECTS)')
$(BUILD)/obj/src/runtime/build_info.o: $(BUILD)/commit
$(BUILD)/obj/src/runtime/build_info.o: private EXTRA = $(BUILD_INFO)

LIBRARY_OBJECTS := $(call units,$(LIBRARY_SOURCES))
PROGRAM_OBJECTS := $(call units,$(PROGRAM_SOURCES))
COMMAND_OBJECTS := $(filter-out %/experiments/main.o,$(PROGRAM_OBJECTS))

$(BUILD)/libsynclab.a: $(LIBRARY_OBJECTS)
	@rm -f $@ && $(AR) qcs $@ $^

# The linker keeps the first copy of a template, so the units at -O1 come last, and the library again.
define link
@mkdir -p $(@D) && echo "link $@"
@$(CXX) $(CODE) $(LDFLAGS) $(filter-out $(UNTIMED),$^) $(filter $(UNTIMED),$^) $(filter %.a,$^) \
  $(1) $(LIBRARIES) $(CUDA_LIBRARIES) -ldl -o $@
endef

$(BUILD)/synclab: $(PROGRAM_OBJECTS) $(BUILD)/libsynclab.a
	$(link)

# What is installed has the commands too, since released headers declare them. The CUDA runtime
# inside stays hidden from a program that has its own.
$(BUILD)/libsynclab-whole.a: $(LIBRARY_OBJECTS) $(COMMAND_OBJECTS)
	@rm -f $@ && $(AR) qcs $@ $^

SHARED := -shared -Wl,-soname,libsynclab.so,--exclude-libs,ALL
$(BUILD)/libsynclab.so: $(LIBRARY_OBJECTS) $(COMMAND_OBJECTS)
	$(call link,$(SHARED))

# For a target $(BUILD)/NAME/bin/TOOL: a Python environment with these packages.
define make_venv
@scripts/install-packages venv
@echo "Installing $(1) into $(@D:/bin=) with pip."
@$(PYTHON) -m venv $(@D:/bin=) && $(@D)/pip install -q $(1) || { rm -rf $(@D:/bin=); exit 1; }
endef

ALL_SOURCES := $(filter-out $(NEED_MISSING_CUDA) tests/data/%,$(call sources,src ps collectives moe experiments docs $(wildcard tests)))
compile_commands.json: $(ALL_SOURCES) $(BUILD)/flags
	@for source in $(ALL_SOURCES); do \
	  printf '{"directory": "%s", "file": "%s", "command": "c++ %s -c %s"}\n' \
	    "$(CURDIR)" $$source "$(LANGUAGE) $(ARCH)" $$source; \
	done | sed '1s/^/[/; $$!s/$$/,/; $$s/$$/]/' > $@

include experiments/networks/networks.mk experiments/labs/labs.mk results/results.mk scripts/install.mk
# The student edition has no tests.
ifneq ($(wildcard tests),)
include tests/tests.mk tests/gpu/gpu.mk scripts/lint.mk experiments/peers/peers.mk tests/checks.mk tests/fuzz/fuzz.mk
endif

# Last, since the tests have units too.
-include $(patsubst %.o,%.d,$(sort $(call objects,$(ALL_SOURCES) $(CUDA_KERNELS)) $(call units,$(ALL_SOURCES))))
