# Fuzzing of the parsers, with libFuzzer. Included by the Makefile.
#
# A target NAME is tests/fuzz/NAME_fuzz.cpp, sound inputs in tests/fuzz/seeds/NAME, and a line below.
.PHONY: fuzz fuzz-packages fuzz-logs

FUZZ_SECONDS ?= 60
FUZZ_CXX ?= clang++-22
export FUZZ_SECONDS FUZZ_CXX
FUZZ := $(BUILD)/fuzz
FUZZ_CODE := -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all \
  -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations

fuzz:  ## fuzz each parser for FUZZ_SECONDS=60 of CPU time; fuzz-NAME takes one

fuzz-packages:
	@scripts/install-packages fuzz

$(FUZZ)/obj/%.o: %.cpp | fuzz-packages
	@mkdir -p $(@D) && echo "compile $< for fuzzing"
	@$(FUZZ_CXX) $(LANGUAGE) $(FUZZ_CODE) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@
-include $(wildcard $(ALL_SOURCES:%.cpp=$(FUZZ)/obj/%.d))

# $(1): the command; its log is shown if it fails, and otherwise only its counts.
define run_fuzzer
@mkdir -p $(FUZZ)/$(@:fuzz-%=%).corpus
@$(1) > $(FUZZ)/$@.log 2>&1 || { tail -n 60 $(FUZZ)/$@.log; exit 1; }
@echo $@: $$(grep -oE 'fuzzed for.*|executed_units.*' $(FUZZ)/$@.log | uniq)
endef

# The ordinary build has many sources in one object. The instrumented copies come first, and win.
$(FUZZ)/%_fuzz:
	@$(FUZZ_CXX) $(FUZZ_CODE) -fsanitize=fuzzer -Wl,--allow-multiple-definition $(LDFLAGS) $^ \
	  $(LIBRARIES) $(CUDA_LIBRARIES) -l:libgomp.so.1 -ldl -o $@

# $(1): NAME; $(2): the sources to instrument; $(3): more folders of seeds. What else the sources call
# comes from the ordinary build.
define fuzz_target
.PHONY: fuzz-$(1)
fuzz: fuzz-$(1)
$(FUZZ)/$(1)_fuzz: $(patsubst %,$(FUZZ)/obj/%.o,tests/fuzz/driver tests/fuzz/$(1)_fuzz $(2)) \
    $(BUILD)/libsynclab-whole.a
fuzz-$(1): $(FUZZ)/$(1)_fuzz
	$$(call run_fuzzer,$$< -timeout=300 -print_final_stats=1 -artifact_prefix=$$<- \
	  -dict=tests/fuzz/words.dict $(FUZZ)/$(1).corpus tests/fuzz/seeds/$(1) $(3))
endef

FUZZ_TEXT := src/core/text src/core/units src/io/text_file
$(eval $(call fuzz_target,network,$(FUZZ_TEXT) src/io/ini $(addprefix src/network/,network rates topology)))
$(eval $(call fuzz_target,study,$(FUZZ_TEXT) src/io/ini src/network/rates experiments/cli/options \
  $(addprefix experiments/commands/sweep/,study values shell_words)))
$(eval $(call fuzz_target,tables,$(FUZZ_TEXT) src/io/csv src/io/json src/model/layer_table moe/routing/loads,\
  tests/data/inputs/loads))
$(eval $(call fuzz_target,json,$(FUZZ_TEXT) src/io/json moe/routing/trace moe/routing/placement \
  $(addprefix experiments/hugging_face/,config expert_shape families),tests/data/inputs/models tests/data/inputs/experts))
$(eval $(call fuzz_target,arrays,$(FUZZ_TEXT) src/io/json src/model/safetensors src/model/data/token_file))
$(eval $(call fuzz_target,checkpoint,src/core/text src/io/input_file src/train/checkpoint/checkpoint_part))

fuzz: fuzz-logs
fuzz-logs: | test-packages
	$(call run_fuzzer,PYTHONPATH=results $(PYTHON) tests/fuzz/logs_fuzz.py $(FUZZ)/logs-input)
