# The Python package, the notebooks and their reference results. Included by the Makefile.
.PHONY: plots flagship torch notebook notebook-packages results time-loading columns

# The package is installed in place, so only a change of what it needs makes these again.
$(BUILD)/venv-plots/bin/synclab-plot: pyproject.toml
	$(call make_venv,-e .)

$(BUILD)/venv-notebook/bin/jupyter-lab: pyproject.toml
	$(call make_venv,-e '.[notebook]')
	@touch $@

$(BUILD)/synclab-plot $(BUILD)/synclab-import: $(BUILD)/venv-plots/bin/synclab-plot
	@ln -sf venv-plots/bin/$(@F) $@

plots: all $(BUILD)/synclab-plot $(BUILD)/synclab-import  ## build, and install the Python package for build/synclab-plot and -import

# A second call runs only what is missing. JOBS limits the simulations that run side by side. The
# report looks inside only three small runs, since the largest have millions of rows.
FLAGSHIP ?= experiments/studies/flagship.ini
flagship: plots  ## simulate the flagship study and draw its figure, in five minutes on two cores
	@$(BUILD)/synclab sweep $(FLAGSHIP) --out runs/flagship --jobs $(JOBS)
	@$(BUILD)/venv-plots/bin/python -m synclab.plots.flagship runs/flagship runs/flagship/flagship.png
	@$(BUILD)/synclab-plot pack runs/flagship --out runs/flagship/packed \
	  --keep '*workers=64_model=8b*two-sites*' '*model=8b*two-sites.ini_workers=64_*'
	@$(BUILD)/synclab-plot report runs/flagship/packed --out runs/flagship/report > /dev/null
	@echo "The figure is runs/flagship/flagship.png"
	@echo "The report is runs/flagship/report/index.html"

# Today's PyTorch from PyPI, for scripts, tests and peers. It takes 6 GB.
TORCH_PYTHON := $(BUILD)/venv-torch/bin/python
$(BUILD)/venv-torch/bin/torchrun:
	$(call make_venv,--no-compile -e '.[torch]')

ifdef VIRTUAL_ENV
torch: all
	"$$VIRTUAL_ENV/bin/python" -m pip install -q '.[torch]'
	install $(BUILD)/libsynclab.so "$$VIRTUAL_ENV/lib"
	install $(BUILD)/synclab "$$VIRTUAL_ENV/bin"
else
torch: all $(BUILD)/venv-torch/bin/torchrun  ## set up synclab.torch, in the active virtual environment or in build/venv-torch
endif

notebook-packages: $(BUILD)/venv-notebook/bin/jupyter-lab

notebook: $(BUILD)/venv-notebook/bin/jupyter-lab  ## open the notebooks in JupyterLab
	PATH="$(abspath $(<D)):$$PATH" $< --notebook-dir=. \
	  $(if $(filter 0,$(shell id -u)),--allow-root) $(JUPYTER_FLAGS)

results: $(BUILD)/synclab $(BUILD)/venv-notebook/bin/jupyter-lab  ## make the reference results again (STUDIES=...)
	@$(BUILD)/venv-notebook/bin/python results/make_reference.py $< $(STUDIES)

time-loading: plots  ## time load_study on a sweep of 1,000 runs
	@$(BUILD)/venv-plots/bin/python results/time_loading.py $(BUILD)/synclab $(BUILD)/thousand

columns: $(BUILD)/synclab test-packages  ## write docs/reference/columns.md again
	@$(PYTHON) results/describe_columns.py $< > $(BUILD)/columns.md && mv $(BUILD)/columns.md docs/reference/
