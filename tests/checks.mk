# The tests once more, built in other ways, each in a folder of its own. Included by the Makefile.
.PHONY: test-programs sanitize sanitize-quick sanitize-threads compile-avx512 test-aarch64 test-conda

# All that `make test` builds. After it, other checks can run beside the tests.
test-programs: $(BUILD)/synclab $(BUILD)/plain-all-reduce $(TEST_PROGRAMS)

# `JOBS=` has the inner make share the jobs of the outer one.

# ---- The base: the readers, the kernels, and our backends on the simulator. It needs no MPI, UCX,
# HDF5, hwloc or CUDA, and is a third of the whole to compile.

BASE_OBJECTS := $(call units,$(filter-out %/nearest_port.cpp,$(wildcard src/comm/*.cpp src/device/*.cpp)) \
    $(call sources,src/core src/io src/network src/device/cpu src/device/modelled src/comm/mapped src/sim src/sync collectives ps)) \
  $(call objects,src/compat/gemm src/compat/reduction \
    src/model/optimizer src/model/parameters src/runtime/bare_collectives src/runtime/own_backend \
    experiments/launch/process)

BASE_TESTS := $(filter-out %/nearest_port_test.cpp %/ucx_settings_test.cpp,$(call sources,tests/src/core tests/src/io tests/src/sim tests/src/device \
    tests/src/network tests/src/comm tests/collectives)) tests/ps/ps_test
QUICK_TESTS := $(patsubst %,tests/%_test,src/io/files src/device/device src/device/model_kernels \
    src/comm/transport collectives/plan ps/ps)

$(BUILD)/tests/base: $(call objects,$(BASE_TESTS) $(addprefix moe/,routing/choices routing/placement dispatch/row_map) \
    tests/support/attention_reference src/runtime/hardware/pair_times)
$(BUILD)/tests/quick: $(call objects,$(QUICK_TESTS))
$(BUILD)/tests/base $(BUILD)/tests/quick: \
    $(call objects,tests/support/ranks tests/support/programs/no_libraries) $(BASE_OBJECTS)
	@mkdir -p $(@D) && echo "link $@"
	@$(CXX) $(CODE) $(LDFLAGS) $^ -lgmock_main -lgmock -lgtest -lfmt -lboost_context -licuuc -licui18n -o $@

# ---- Sanitizers

# $(1): the folder under $(BUILD); $(2): flags. At -Og, and with checks as calls, it builds soonest.
make_sanitized = $(MAKE) JOBS= BUILD=$(BUILD)/$(1) NVCC= OPTIMISE=-Og OPTIMISE_KERNELS=-O1 CXXFLAGS="-g1 $(2)"
ADDRESS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
  -D_GLIBCXX_ASSERTIONS --param=asan-instrumentation-with-call-threshold=0

# With checks as calls, the matrix products would take three quarters of the tests' time.
ifneq ($(filter $(lastword $(ADDRESS)),$(CXXFLAGS)),)
$(BUILD)/obj/src/device/cpu/matmul.o: EXTRA += -O2 --param=asan-instrumentation-with-call-threshold=10000
endif

# Runs the tests $(2) on the programs in the folder $(1). A test may expect a run to fail, so reports
# go to files, of which there must be none. Open MPI leaks; leaks are looked for in the unit tests.
define sanitized_runs
@rm -rf $(BUILD)/$(1)/reports && mkdir $(BUILD)/$(1)/reports
@how=exitcode=99:log_path=$(abspath $(BUILD))/$(1)/reports/process; \
ASAN_OPTIONS=$$how:detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=$$how:print_stacktrace=1 \
TSAN_OPTIONS=$$how:ignore_noninstrumented_modules=1 UCX_MEM_EVENTS=no UCX_HANDLE_ERRORS=none \
OMPI_MCA_memory=^patcher SYNCLAB_BUILD=$(BUILD)/$(1) $(PYTHON) -m pytest -q -m 'not slow' $(2); \
status=$$?; ! grep -rh '' $(BUILD)/$(1)/reports && exit $$status
endef

sanitize-quick:  ## run some tests of the base under the address and undefined-behaviour sanitizers
	+$(call make_sanitized,address,$(ADDRESS)) $(BUILD)/address/tests/quick
	$(BUILD)/address/tests/quick --gtest_brief=1 --gtest_filter='-*sim_19*:*2_threads:Tree.*'

sanitize:  ## run all unit tests, and real ranks, under those two sanitizers
	+$(call make_sanitized,address,$(ADDRESS)) $(addprefix $(BUILD)/address/,synclab tests/unit)
	$(BUILD)/address/tests/unit --gtest_brief=1
	$(call sanitized_runs,address,$(ON_REAL_RANKS))

ON_REAL_RANKS := tests/src/comm/test_conformance.py::test_every_backend_is_right_on_the_path_that_was_asked_for \
  $(addprefix tests/moe/test_moe.py::test_,every_exchange_brings_every_token_back \
    a_trace_is_replayed_rank_by_rank_and_its_routes_are_recorded) \
  tests/experiments/test_threads.py tests/experiments/test_result_file.py
# The thread sanitizer has a thread of its own, and a process with two cannot make shape's namespace.
WITH_THREADS := tests/experiments/test_threads.py tests/experiments/test_faults.py \
  --deselect tests/experiments/test_faults.py::test_a_few_faults_of_the_campaign

ifneq ($(filter -fsanitize=thread,$(CXXFLAGS)),)
$(BUILD)/synclab $(BUILD)/tests/faulty-synclab: $(call objects,tests/support/programs/openmp_order)
override LDFLAGS += -Wl,--wrap=GOMP_parallel
endif

sanitize-threads:  ## run what has threads or fibers under the thread sanitizer
	+$(call make_sanitized,thread,-fsanitize=thread) $(addprefix $(BUILD)/thread/,synclab tests/faulty-synclab)
	$(call sanitized_runs,thread,$(WITH_THREADS))

# ---- Other toolchains

# The kernels take their width from the processor that builds them, which may lack the widest.
compile-avx512:  ## compile the CPU's kernels for AVX-512
ifeq ($(shell uname -m),x86_64)
	+$(MAKE) JOBS= BUILD=$(BUILD)/avx512 NVCC= ARCH=-march=skylake-avx512 \
	  $(patsubst %.cpp,$(BUILD)/avx512/obj/%.o,$(call sources,src/device/cpu))
endif

AARCH64 := $(BUILD)/aarch64
AARCH64_LIB := $(abspath $(AARCH64))/root/usr/lib/aarch64-linux-gnu

$(AARCH64)/root/usr:
	@scripts/install-packages aarch64
	@scripts/fetch-aarch64 $(@D)

# Headers of Eigen, Boost and the like are the same for every processor, so the host's serve.
test-aarch64: | $(AARCH64)/root/usr  ## cross-compile the tests of the base, and run them under qemu
	+$(MAKE) JOBS= BUILD=$(AARCH64) NVCC= CXX=aarch64-linux-gnu-g++ ARCH=-march=armv8-a OPTIMISE=-Og \
	  LDFLAGS="-L$(AARCH64_LIB) -Wl,-rpath-link,$(AARCH64_LIB)" $(AARCH64)/tests/base
	qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$(AARCH64_LIB) \
	  $(AARCH64)/tests/base --gtest_brief=1

CONDA ?= $(firstword $(shell command -v micromamba mamba conda) conda)
CONDA_ENV ?= $(abspath $(BUILD))/conda/env

$(CONDA_ENV)/conda-meta:
	$(CONDA) env create -y -q -p $(@D) -f environment.yml

# The compiler, the libraries and mpirun are conda's. The Python that drives the tests stays this one.
test-conda: | $(CONDA_ENV)/conda-meta test-packages  ## run the tests on environment.yml's Open MPI 5 and UCX
	+$(CONDA) run -p $(CONDA_ENV) $(MAKE) JOBS= BUILD=$(BUILD)/conda NVCC= OPTIMISE=-Og PYTHON=$(PYTHON) test
