# The labs, and the program with a student's backends in it. Included by the Makefile.
.PHONY: labs

OWN ?= $(wildcard experiments/labs/[0-9]-*/*.cpp)
OWN_PROGRAM ?= $(BUILD)/synclab-labs

labs: all $(OWN_PROGRAM)  ## build build/synclab-labs, which also has the labs' backends

# A student's warning stays a warning.
$(OWN_PROGRAM): $(OWN) $(PROGRAM_OBJECTS) $(BUILD)/libsynclab.a
	$(call link,$(LANGUAGE) $(filter-out $(WERROR),$(WARNINGS)) -include $(BUILD)/precompiled/standard.h)

# The checks read result files. A Python that has what this takes will do, and then pip is not needed.
ifneq ($(filter lab-%,$(MAKECMDGOALS)),)
CHECK_PYTHON := $(shell $(PYTHON) -c 'import importlib.util as u; assert all(map(u.find_spec, ["h5py", "pandas", "charset_normalizer"]))' \
  2>/dev/null && echo $(PYTHON))
endif

lab-N:  ## check lab N, from 1 to 6 (CHECK_FLAGS=...)
lab-%: all $(if $(CHECK_PYTHON),,notebook-packages)
	@OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0 PYTHONPATH=results:experiments/labs SYNCLAB_BUILD=$(BUILD) \
	  $(or $(CHECK_PYTHON),$(BUILD)/venv-notebook/bin/python) -m labkit $* $(CHECK_FLAGS)

-include experiments/labs/solutions/student_edition.mk
