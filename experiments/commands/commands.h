// The commands that are no Experiment, but for calibrate.
#pragma once

#include "experiments/cli/options.h"
#include "runtime/backends.h"
#include "runtime/hardware/rank_hardware.h"

namespace synclab {

// Places and replicates experts from recorded loads.
void run_balance(Options options);

// Ranks the ways to train a model on a network by their simulated step time.
void run_plan(Options options, const Backends& backends);

// Divides a recorded step along its critical path, and simulates the changes that may shorten it.
void run_explain(Options options, const Backends& backends);

// Runs what a study asks for and its folder lacks. Returns the exit status: 1 if a run failed.
int run_sweep(const std::vector<std::string>& arguments, const Backends& backends);

// Proves algorithms' plans, and prints their costs beside the lower bounds. Throws if one is wrong.
void run_verify(Options options, const Backends& backends);

// Says what this launch really has. Collective, once the hardware has started; rank 0 prints.
void run_doctor(MpiWorld& world, RankHardware& hardware, bool json);

}  // namespace synclab
