// Numbers, sizes and times as users write and read them. A parser refuses what it cannot read,
// saying what it expected; its caller adds where the text came from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace synclab {

// What was typed, as std::from_chars takes it: trimmed, narrow and without a plus sign.
std::string as_number(std::string_view text);

int64_t parse_integer(std::string_view text, int64_t least, int64_t most);

// Finite and not negative.
double parse_number(std::string_view text);

bool parse_bool(std::string_view text);

// Bytes, with K, M, G or T as powers of 1,024: "4", "1.5K", "25MiB".
int64_t parse_size(std::string_view text);

// Seconds, from a number with us, ms, s, min or h. Only zero may go without a unit.
double parse_time(std::string_view text);

std::string format_count(int64_t count);  // 885,888
std::string format_size(int64_t bytes);   // 3.38 MiB
std::string format_time(double seconds);  // 12.5 ms

}  // namespace synclab
