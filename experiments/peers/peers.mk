# Measurements beside Open MPI and PyTorch. Included by the Makefile.
.PHONY: peers scaling large-models codec-speed compression-loss

$(BUILD)/obj/experiments/peers/%.o: EXTRA = -O3

$(BUILD)/plain-all-reduce: $(call objects,experiments/peers/plain_all_reduce.cpp)
	$(link)

peers: all $(BUILD)/plain-all-reduce $(BUILD)/venv-torch/bin/torchrun  ## measure us beside Open MPI and PyTorch (PARTS=...)
	@SYNCLAB_LIBRARY=$(BUILD)/libsynclab.so $(TORCH_PYTHON) experiments/peers/peers.py $(BUILD)/synclab $(PARTS)

$(BUILD)/codec-speed: $(call objects,experiments/peers/codec_speed.cpp) $(BUILD)/libsynclab.a
	$(link)

codec-speed: $(BUILD)/codec-speed  ## measure fp8 and int8 on one core, beside a copy
	@$<

compression-loss: $(BUILD)/venv-torch/bin/torchrun  ## train with top-k and PowerSGD in plain PyTorch (DATA=text SEQ=32)
	@$(TORCH_PYTHON) experiments/peers/compressed_training.py "$(DATA)" --seq $(or $(SEQ),32) \
	  none powersgd:4:2 topk:0.02:span topk:0.02:tensor topk:0.02:model

scaling: $(BUILD)/synclab  ## measure what ten times the steps, ranks or data cost
	@$(PYTHON) experiments/peers/scaling.py $<

large-models: $(BUILD)/synclab  ## measure sharded state, large simulations and the planner; needs 22 GiB
	@$(PYTHON) experiments/peers/large_models.py $< $(PARTS)
