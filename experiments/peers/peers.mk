# Measurements beside Open MPI and PyTorch. Included by the Makefile.
.PHONY: peers scaling large-models

$(BUILD)/obj/experiments/peers/%.o: EXTRA = -O3

$(BUILD)/plain-all-reduce: $(call objects,experiments/peers/plain_all_reduce.cpp)
	$(link)

# The peer is today's PyTorch from PyPI, not the older one that the tests take from Debian.
PEERS_PYTHON ?= $(BUILD)/venv-peers/bin/python
$(BUILD)/venv-peers/bin/python:
	$(call make_venv,torch numpy h5py)

peers: $(BUILD)/synclab $(BUILD)/plain-all-reduce $(PEERS_PYTHON)  ## measure us beside Open MPI and PyTorch (PARTS=...)
	@$(PEERS_PYTHON) experiments/peers/peers.py $< $(PARTS)

scaling: $(BUILD)/synclab  ## measure what ten times the steps, ranks or data cost
	@$(PYTHON) experiments/peers/scaling.py $<

large-models: $(BUILD)/synclab  ## measure sharded state, large simulations and the planner; needs 22 GiB
	@$(PYTHON) experiments/peers/large_models.py $< $(PARTS)
