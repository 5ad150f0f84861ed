# CUDA is built in where there is a toolkit; `make NVCC=` leaves it out. Included by the Makefile.
.PHONY: cuda-toolkit

OWN_TOOLKIT := build/cuda-toolkit
NVCC ?= $(firstword $(shell command -v nvcc) \
          $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc $(OWN_TOOLKIT)/bin/nvcc))

# What fused attention needs besides. cuDNN compiles its kernels with NVRTC; its frontend is headers.
CUDNN_PARTS := nvrtc cudnn cudnn-frontend

cuda-toolkit:  ## install what is missing of the CUDA Toolkit and cuDNN under build/, without root
	@$(if $(CUDA_MISSING),scripts/install-cuda $(OWN_TOOLKIT) $(CUDA_RELEASE) $(CUDA_MISSING),\
	  echo "The CUDA Toolkit is at $(NVCC), and cuDNN is installed.")

ifeq ($(NVCC),)
CUDA_RELEASE := 13.0
CUDA_MISSING := toolkit cudnn cudnn-frontend
LEFT_OUT := src/device/cuda/%
NEED_MISSING_CUDA := src/device/cuda/% tests/cuda/% tests/gpu/%
else
LEFT_OUT := src/device/no_cuda.cpp
CUDA_KERNELS := src/device/cuda/kernels.cu

# NVIDIA's installer, its wheels and conda each have their own layout; Debian uses the system's.
CUDA_ROOT := $(abspath $(dir $(realpath $(NVCC)))..)
cuda_folder = $(filter-out /usr/include/,$(dir $(firstword $(wildcard $(addprefix $(CUDA_ROOT)/,$(1))))))
CUDA_INCLUDE := $(call cuda_folder,targets/*/include/cuda_runtime.h include/cuda_runtime.h)
CUDA_LIB := $(call cuda_folder,$(addsuffix /libcudart_static.a,targets/*/lib lib64 lib))
CUDA_FLAGS := $(CUDA_INCLUDE:%=-isystem %)

# The machine's cuDNN will do if it is 9.16 or a later 9. The frontend is always our own, since its
# interface changes from release to release.
CUDA_RELEASE = $(shell $(NVCC) --version | sed -nE 's/.*release ([0-9]+\.[0-9]+).*/\1/p')
on_machine = $(wildcard $(addsuffix $(1),$(CUDA_INCLUDE) /usr/include/ /usr/include/*-linux-gnu/))
MACHINE_CUDNN := $(shell awk '/define CUDNN_MAJOR/ { major = $$3 } \
  /define CUDNN_MINOR/ && major == 9 && $$3 >= 16 { print "cudnn" }' \
  $(firstword $(call on_machine,cudnn_version.h) /dev/null))
OWN_PARTS := $(wildcard $(CUDNN_PARTS:%=$(abspath $(OWN_TOOLKIT))/%))
CUDA_MISSING := $(filter-out $(notdir $(OWN_PARTS)) $(MACHINE_CUDNN) \
                  $(if $(call on_machine,nvrtc.h),nvrtc),$(CUDNN_PARTS))
CUDNN_FLAGS := $(if $(CUDA_MISSING),,-DSYNCLAB_HAS_CUDNN $(OWN_PARTS:%=-isystem %/include))

# Only these are compiled again when cuDNN arrives.
ON_CUDNN := src/device/cuda/cudnn_attention.cpp $(wildcard tests/cuda/standin/cudnn*.cpp)
$(call objects,$(ON_CUDNN)) $(ON_CUDNN:%.cpp=$(BUILD)/tidy/obj/%.ok): \
  private CUDA_FLAGS := $(CUDNN_FLAGS) $(CUDA_FLAGS)
$(call objects,$(ON_CUDNN)): $(BUILD)/cudnn-flags
$(BUILD)/cudnn-flags: FORCE
	$(call remember,echo '$(CUDNN_FLAGS)')

# The frontend is slow to compile, and does its work once for each shape.
$(call objects,src/device/cuda/cudnn_attention.cpp): private EXTRA = -O0

# The static runtime finds the driver at run time, so the program starts without one. The run path
# is for cuBLAS, cuDNN and NCCL, which are loaded when they are needed.
RUN_PATH := $(wildcard $(OWN_PARTS:%=%/lib)) $(CUDA_LIB)
CUDA_LIBRARIES := $(CUDA_LIB:%=-L%) $(RUN_PATH:%=-Wl,-rpath,%) -lcudart_static -lrt

# Code for sm_80 also runs on sm_86 to sm_89. Later GPUs compile the PTX.
CUDA_ARCHS ?= $(if $(shell $(NVCC) --list-gpu-code | grep -x sm_70),70) 75 80 90
NVCC_FLAGS = -std=c++20 -O3 -Isrc -Werror all-warnings -Xcompiler -fPIC,-Wall,-Wextra,-Werror \
  -Wno-deprecated-gpu-targets -Xptxas --warn-on-spills,--warn-on-local-memory-usage
NVCC_CODE = $(foreach a,$(CUDA_ARCHS),-gencode arch=compute_$(a),code=sm_$(a)) \
  -gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))

$(BUILD)/obj/%.o: %.cu $(BUILD)/flags
	@mkdir -p $(@D) && echo "compile $<"
	@$(NVCC) $(NVCC_FLAGS) $(NVCC_CODE) -MMD -MP -c $< -o $@
endif
