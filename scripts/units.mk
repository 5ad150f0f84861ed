# A unity build: related sources are compiled as one unit. That takes under half the time, since most
# of it goes into templates that they share. So names must differ within a unit, even private ones.
# A source that is in no unit is compiled alone. Included by the Makefile.

# Up to eight sources that you have changed and not yet staged leave their units, so that the next
# edit compiles in seconds. The others here need flags or libraries of their own.
EDITED := $(shell [ -e .git ] && git diff --name-only -- '*.cpp' 2>/dev/null)
ALONE := $(if $(word 9,$(EDITED)),,$(EDITED)) src/device/no_cuda.cpp src/device/nearest_port.cpp src/runtime/build_info.cpp

# $(1): the unit's name; $(2): its sources, and folders whose own sources it has, less earlier units'.
unit = $(eval SOURCES_$(1) := $(filter-out $(ALONE) $(IN_UNITS), \
  $(sort $(filter %.cpp,$(2)) $(wildcard $(2:%=%/*.cpp)))))$(eval UNITS += $(1))
IN_UNITS = $(foreach name,$(UNITS),$(SOURCES_$(name)))

UNITS :=
# These two are small, and have the tables of backends and exchanges, so adding one compiles little.
$(call unit,algorithms,collectives/algorithms ps/policies src/runtime/backends.cpp)
$(call unit,exchanges,moe/exchanges src/runtime/exchanges.cpp moe/routing/balance.cpp)
$(call unit,explain,$(addprefix experiments/,commands/explain commands/plan commands/sweep report))
$(call unit,launch,$(addprefix experiments/,program.cpp cli options networks hugging_face launch launch/*))
$(call unit,commands,$(addprefix experiments/,commands commands/calibrate commands/exchange commands/train))
$(call unit,sync,src/comm src/comm/mapped src/sync src/sync/* collectives collectives/nccl_model ps ps/stale ps/switch)
$(call unit,runtime,src/comm/mpi src/comm/nccl src/comm/ucx src/runtime src/runtime/* src/synclab)
$(call unit,base,src/core src/io src/network src/device src/device/modelled src/sim)
$(call unit,record,src/record src/record/*)
$(call unit,train,src/model src/model/* src/train src/train/*)
$(call unit,moe,moe moe/dispatch moe/layer moe/routing)
$(call unit,compat,src/compat)

# The objects that hold the sources $(1).
units = $(foreach name,$(UNITS),$(if $(filter $(1),$(SOURCES_$(name))),$(BUILD)/unity/$(name).o)) \
  $(call objects,$(filter-out $(IN_UNITS),$(1)))

# Clang's analyser looks into included sources only from a file with UnifiedSource in its name.
UNIT_FILE := $(BUILD)/unity/UnifiedSource-%.cpp
$(UNIT_FILE): FORCE
	$(call remember,printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' $(SOURCES_$*))
.PRECIOUS: $(UNIT_FILE)

$(BUILD)/unity/%.o: $(UNIT_FILE) $(BUILD)/flags
	@echo "compile unit $*"
	@$(COMPILE) -Wno-subobject-linkage $(PRECOMPILED:%=-include %) -c $< -o $@
