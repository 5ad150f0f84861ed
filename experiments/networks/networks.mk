# The presets are assembled into the program, which the compiler's list of includes does not show.
$(BUILD)/obj/experiments/networks/presets.o: $(wildcard experiments/networks/*.ini)

.PHONY: validate
validate: $(BUILD)/synclab  ## hold the simulator against 35 runs on shaped links
	@$(PYTHON) experiments/commands/calibrate/validate.py $<
