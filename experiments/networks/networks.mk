# These are assembled into the program, which the compiler's list of includes does not show.
$(call units,experiments/commands/calibrate/nccl_log.cpp): results/synclab/logs/tables.py
$(call units,experiments/networks/presets.cpp): $(wildcard experiments/networks/*.ini experiments/networks/devices/*.ini)

.PHONY: validate validate-published
validate-published: $(BUILD)/synclab $(BUILD)/venv-plots/bin/synclab-plot  ## hold the simulator against published figures, and draw them
	@$(BUILD)/venv-plots/bin/python experiments/validation/published.py $< --plot $(BUILD)/validation.png

validate: validate-published  ## that, and then against 35 runs on shaped links
	@$(PYTHON) experiments/validation/shaped.py $(BUILD)/synclab
