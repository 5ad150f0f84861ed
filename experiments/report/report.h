// What the program prints on standard output: tables for people, or one JSON object.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "experiments/report/json.h"
#include "record/summary/summary.h"
#include "runtime/backends.h"

namespace synclab {

// How a run's figures came about, and on what.
std::string provenance(const Summary& run);

void print_summary(const Summary& run, bool json);
void print_comparison(std::span<const Summary> runs, bool json);

void print_fit(const Fit& fit, const std::string& source, const std::string& path, bool json);
void print_diagnosis(const Diagnosis& diagnosis, bool json);
void print_ports(const ShapedRun& run, bool json);

// What `list` shows.
void print_catalogue(const Backends& backends, bool json);

}  // namespace synclab
