# The checks for a real GPU, and the bundle that takes them to one. Included by the Makefile.
.PHONY: gpu-check gpu-bundle gpu-programs

GPU_PROGRAMS := synclab device-tests same-training gpu-speed gpu-profile
DEVICE_TESTS := $(call units,$(DEVICE_SUITES) $(SUPPORT))

# $(1): the folder; $(2): what stands before the library; $(3): more flags.
define gpu_programs
$(1)/synclab: $(PROGRAM_OBJECTS) $(2) $(BUILD)/libsynclab.a
	$$(call link,$(3))
$(1)/device-tests: $(DEVICE_TESTS) $(2) $(BUILD)/libsynclab.a
	$$(call link,$(3) -lgmock -lgtest -pthread)
$(1)/same-training: $(call objects,tests/gpu/same_training.cpp) $(2) $(BUILD)/libsynclab.a
	$$(call link,$(3))
$(1)/gpu-speed: $(call objects,tests/gpu/speed.cpp) $(2) $(BUILD)/libsynclab.a
	$$(call link,$(3))
$(1)/gpu-profile: $(call objects,tests/gpu/profile.cpp) $(COMMAND_OBJECTS) $(2) $(BUILD)/libsynclab.a
	$$(call link,$(3))
endef
$(eval $(call gpu_programs,$(BUILD)/gpu))
$(eval $(call gpu_programs,$(BUILD)/tests/standin,$(STANDIN),-rdynamic))

ifeq ($(NVCC),)
gpu-programs:
	@echo "This needs the CUDA Toolkit: put nvcc on PATH, or run make cuda-toolkit." >&2; exit 2
else
gpu-programs: $(GPU_PROGRAMS:%=$(BUILD)/gpu/%)
endif

gpu-check: gpu-programs  ## check and time the CUDA path on a real GPU (PARTS= picks some)
	@tests/gpu/gpu-check $(BUILD)/gpu scripts/mpirun experiments/peers $(PARTS)

# The bundle is for another machine, so it is not tuned to this one's processor.
BUNDLE_ARCH ?= $(if $(filter x86_64,$(shell uname -m)),-march=x86-64-v3)
gpu-bundle:  ## pack gpu-check with MPI, UCX and HDF5 for a node with no network
	@$(MAKE) BUILD=$(BUILD)/portable ARCH=$(BUNDLE_ARCH) gpu-programs
	@tests/gpu/make-bundle $(BUILD)/portable/gpu $(BUILD)/synclab-gpu-bundle.tar.xz
