#include "network/rates.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"

namespace synclab {
namespace {

struct Scaled {
  double number;     // with its prefix applied
  char prefix;       // as written; 0 for none
  std::string unit;  // as written, without "per second"
};

std::optional<Scaled> read_scaled(std::string_view typed) {
  const std::string text = as_number(typed);
  Scaled scaled{};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), scaled.number);
  if (error != std::errc() || !std::isfinite(scaled.number)) return std::nullopt;
  scaled.unit = trim({rest, text.data() + text.size()});

  constexpr std::array kScales{1e3, 1e6, 1e9, 1e12, 1e15};
  const std::string unit = lower(scaled.unit);
  if (const size_t power = std::string_view("kmgtp").find(unit[0]); power < kScales.size()) {
    scaled.number *= kScales[power];
    scaled.prefix = scaled.unit[0];
    scaled.unit.erase(0, 1);
  }
  for (const std::string_view ending : {"/sec", "/s", "bps"}) {
    if (!unit.ends_with(ending)) continue;
    scaled.unit.erase(scaled.unit.size() - (ending == "bps" ? 2 : ending.size()));
  }
  return scaled;
}

}  // namespace

double parse_rate(std::string_view text) {
  const auto scaled = read_scaled(text);
  const std::string unit = scaled ? lower(scaled->unit) : "";
  const bool short_form = unit == "b" && !keyword(text).ends_with('b');  // "25GB" is a size
  if (!scaled ||
      !(short_form || unit == "bit" || unit == "bits" || unit == "byte" || unit == "bytes")) {
    refuse("expected a rate with its unit, such as 200mbit, 100gbit or 25GB/s, not {}",
           in_quotes(text));
  }
  if (scaled->unit == "b" && scaled->prefix >= 'a' && narrow(text).find('/') != std::string::npos) {
    refuse("{} could be bits or bytes; write it like 25gbit or 25GB/s", in_quotes(text));
  }
  const bool bits = scaled->unit == "b" || unit.starts_with("bit");
  const double bytes_per_s = bits ? scaled->number / 8 : scaled->number;
  if (bytes_per_s < 1 || bytes_per_s > 1e18) {
    refuse("expected a rate above zero, from 1 B/s to 1000 PB/s, not {}", in_quotes(text));
  }
  return bytes_per_s;
}

double parse_flops(std::string_view text) {
  const auto scaled = read_scaled(text);
  const std::string unit = scaled ? lower(scaled->unit) : "";
  if (!scaled || (unit != "flop" && unit != "flops") || scaled->number < 1 ||
      scaled->number > 1e24) {
    refuse("expected a speed above zero with its unit, such as 100gflops or 156TFLOP/s, not {}",
           in_quotes(text));
  }
  return scaled->number;
}

std::string format_rate(double bytes_per_s) {
  double value = bytes_per_s * 8;
  for (const char* prefix : {"", "k", "M", "G"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}bit/s", value, prefix);
    value /= 1000;
  }
  return fmt::format("{:.3g} Tbit/s", value);
}

}  // namespace synclab
