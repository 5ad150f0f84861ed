# The tests. Included by the Makefile.
.PHONY: transformers-check test test-readme test-slow faults test-packages

SUITES := $(filter tests/%_test.cpp,$(ALL_SOURCES))
SUPPORT := $(addprefix tests/support/,main.cpp ranks.cpp attention_reference.cpp)
TEST_SOURCES := $(SUITES) $(SUPPORT)

DEVICE_SUITES := $(filter tests/src/device/% tests/cuda/cuda_device_test.cpp,$(SUITES))
$(call unit,device-tests,$(DEVICE_SUITES))
$(call unit,training-tests,$(filter $(addprefix tests/,src/model/% src/train/% src/sync/% ps/% moe/% experiments/%),$(SUITES)))
$(call unit,other-tests,$(SUITES))
TEST_OBJECTS := $(call units,$(SUITES)) $(call objects,$(call sources,tests))

TEST_PROGRAMS := $(addprefix $(BUILD)/tests/,unit dump-model faulty-synclab star-synclab library-against-mpi library-cases) \
  $(BUILD)/venv-torch/bin/torchrun

# Linked before the library and the CUDA runtime, the stand-in takes the place of our kernels' GPU
# code and of that runtime. With -rdynamic it is found as cuBLAS and NCCL too.
ifneq ($(NVCC),)
STANDIN := $(call objects,$(call sources,tests/cuda/standin))
TEST_SOURCES += tests/cuda/gpu_ranks.cpp
TEST_PROGRAMS += $(addprefix $(BUILD)/tests/,standin/synclab standin/library-against-mpi kernels.ptx) gpu-programs
endif

test-packages:
	@scripts/install-packages test

# Tests compile several times as fast without optimisation; what they test is optimised.
$(TEST_OBJECTS) $(BUILD)/precompiled/tests.h.gch: private EXTRA = -O0
$(eval $(call precompile,tests,$(SUITES)))
$(call objects,tests/support/attention_reference): private EXTRA = -O2
$(STANDIN): private EXTRA = -O3 -fno-strict-aliasing
$(TEST_OBJECTS) $(BUILD)/precompiled/tests.h.gch: | test-packages

$(BUILD)/tests/unit: $(call units,$(TEST_SOURCES)) $(COMMAND_OBJECTS) $(STANDIN) $(BUILD)/libsynclab.a
	$(call link,-rdynamic -lgmock -lgtest -pthread)

$(BUILD)/tests/dump-model: $(call objects,tests/support/programs/dump_model.cpp) $(COMMAND_OBJECTS) \
    $(BUILD)/libsynclab.a
	$(link)

$(BUILD)/tests/faulty-synclab: $(call objects,tests/support/programs/faulty_synclab.cpp) $(COMMAND_OBJECTS) \
    $(BUILD)/libsynclab.a
	$(link)

$(BUILD)/tests/library-against-mpi: $(call objects,tests/src/synclab/against_mpi) $(BUILD)/libsynclab.a
	$(link)
$(BUILD)/tests/standin/library-against-mpi: $(call objects,tests/src/synclab/against_mpi) $(STANDIN) $(BUILD)/libsynclab.a
	$(call link,-rdynamic)
$(BUILD)/tests/library-cases: $(call objects,tests/src/synclab/cases) $(BUILD)/libsynclab.so
	$(call link,$(RUN_BESIDE))
RUN_BESIDE := -Wl,-rpath,$(abspath $(BUILD))

# The program as a reader of docs/collectives.md, policies.md and moe.md has it.
$(BUILD)/tests/star.cpp: docs/collectives.md
$(BUILD)/tests/damped.cpp: docs/policies.md
$(BUILD)/tests/relay.cpp: docs/moe.md
READERS_FILES := $(addprefix $(BUILD)/tests/,star.cpp damped.cpp relay.cpp)
$(READERS_FILES):
	@mkdir -p $(@D) && awk '/^```cpp/ { ++n; next } /^```/ && n == 1 { exit } n == 1' $< > $@
$(call objects,$(READERS_FILES)): $(call units,src/runtime/own_backend.cpp)
$(BUILD)/tests/star-synclab: $(call objects,$(READERS_FILES)) $(PROGRAM_OBJECTS) $(BUILD)/libsynclab.a
	$(link)

$(BUILD)/tests/kernels.ptx: $(CUDA_KERNELS) $(call objects,$(CUDA_KERNELS))
	@mkdir -p $(@D) && $(NVCC) $(NVCC_FLAGS) -arch=compute_90 -ptx $< -o $@

SHARDS := $(or $(JOBS),1)
PYTEST = SYNCLAB_BUILD=$(BUILD) $(PYTHON) -m pytest -q

test: $(BUILD)/synclab $(BUILD)/plain-all-reduce $(TEST_PROGRAMS)  ## run the tests
	seq 0 $$(($(SHARDS) - 1)) | GTEST_TOTAL_SHARDS=$(SHARDS) xargs -P 0 -I {} env GTEST_SHARD_INDEX={} $(BUILD)/tests/unit --gtest_brief=1
	$(PYTEST) -m 'not slow'

test-readme:  ## run the commands of the README and the tutorial
	+@tests/support/programs/readme-commands

test-slow: $(BUILD)/synclab $(TEST_PROGRAMS)  ## run the tests that need minutes and 6 GiB
	$(PYTEST) -m slow

faults: $(BUILD)/synclab $(filter %/standin/synclab,$(TEST_PROGRAMS)) test-packages  ## break 200 runs, and check how they end (SEEDS=0-9,42)
	@SYNCLAB_BUILD=$(BUILD) $(PYTHON) tests/support/fault_campaign.py $(SEEDS)

transformers-check: all $(BUILD)/venv-torch/bin/torchrun  ## compare with transformers; downloads it, SmolLM2-135M and a small Qwen
	$(TORCH_PYTHON) -m pip install -q transformers accelerate pytest
	SYNCLAB_BUILD=$(BUILD) $(TORCH_PYTHON) -m pytest -q -s tests/experiments/models/transformers_check.py tests/pytorch/transformers_training.py
