#include "core/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

struct Quantity {
  double number;
  std::string unit;  // in lower case
};

std::optional<Quantity> read_quantity(std::string_view typed) {
  const std::string text = as_number(typed);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  return Quantity{number, lower(trim({rest, text.data() + text.size()}))};
}

// Three significant digits, and never an exponent.
std::string three_digits(double value) {
  const double size = std::abs(value);
  if (size >= 99.95) return fmt::format("{:.0f}", value);
  return size >= 9.995 ? fmt::format("{:.1f}", value) : fmt::format("{:.2f}", value);
}

}  // namespace

std::string as_number(std::string_view text) {
  std::string number = narrow(trim(text));
  if (number.starts_with('+')) number.erase(0, 1);
  return number;
}

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  const std::string digits = as_number(text);
  int64_t value = 0;
  const auto [rest, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || rest != digits.data() + digits.size() || value < least ||
      value > most) {
    refuse("expected a whole number from {} to {}, not {}", least, most, in_quotes(text));
  }
  return value;
}

double parse_number(std::string_view text) {
  const auto quantity = read_quantity(text);
  if (!quantity || !quantity->unit.empty()) {
    refuse("expected a number of 0 or more, such as 0.01 or 3e-4, not {}", in_quotes(text));
  }
  return quantity->number;
}

bool parse_bool(std::string_view text) {
  const std::string word = keyword(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  refuse("expected on or off (or true or false), not {}", in_quotes(text));
}

int64_t parse_size(std::string_view text) {
  if (const auto quantity = read_quantity(text)) {
    double scale = 1;
    for (const std::string prefix : {"", "k", "m", "g", "t"}) {
      const std::string& unit = quantity->unit;
      const double bytes = quantity->number * scale;
      const bool named = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
      const bool whole = scale > 1 || bytes == std::floor(bytes);
      if (named && whole && bytes <= 0x1p53) return std::llround(bytes);
      scale *= 1024;
    }
  }
  refuse("expected a size such as 4, 64K, 25M or 1G, not {}", in_quotes(text));
}

double parse_time(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kPerSecond{{{"ns", 1e9},
                                                                           {"us", 1e6},
                                                                           {"\u00b5s", 1e6},
                                                                           {"\u03bcs", 1e6},
                                                                           {"ms", 1e3},
                                                                           {"s", 1},
                                                                           {"min", 1.0 / 60},
                                                                           {"h", 1.0 / 3600}}};
  if (const auto quantity = read_quantity(text)) {
    if (quantity->number == 0 && quantity->unit.empty()) return 0;
    for (const auto& [unit, per_second] : kPerSecond) {
      if (quantity->unit == unit) return quantity->number / per_second;
    }
  }
  refuse("expected a time with its unit, such as 50us, 20ms or 60s, not {}", in_quotes(text));
}

std::string format_count(int64_t count) {
  const std::string digits = std::to_string(count);
  const size_t first = count < 0 ? 1 : 0;
  std::string text;
  for (size_t i = 0; i < digits.size(); ++i) {
    if (i > first && (digits.size() - i) % 3 == 0) text += ',';
    text += digits[i];
  }
  return text;
}

std::string format_size(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (value < 1024) return three_digits(value) + " " + unit;
    value /= 1024;
  }
  return three_digits(value) + " TiB";
}

std::string format_time(double seconds) {
  if (std::isnan(seconds)) return "-";
  if (seconds == 0) return "0";
  if (seconds < 0.9995e-3) return three_digits(seconds * 1e6) + " us";
  if (seconds < 0.9995) return three_digits(seconds * 1e3) + " ms";
  return three_digits(seconds) + " s";
}

}  // namespace synclab
