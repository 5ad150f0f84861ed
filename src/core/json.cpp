#include "core/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

using Node = nlohmann::json;

constexpr int kDeepest = 64;

const Node& node_of(const std::shared_ptr<const void>& node) {
  return *static_cast<const Node*>(node.get());
}

// Programs that keep every number as a float write 8.0 for 8.
bool is_whole(const Node& node, int64_t least, int64_t most) {
  if (!node.is_number()) return false;
  const auto value = node.get<double>();
  return value == std::floor(value) && value >= static_cast<double>(least) &&
         value <= static_cast<double>(most);
}

std::string position_in(std::string_view text, size_t byte) {
  if (byte > text.size()) return "it ends too early";
  const std::string_view before = text.substr(0, byte - 1);
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (trim(text).find('\n') == std::string_view::npos) return fmt::format("see column {}", column);
  return fmt::format("see line {}, column {}", std::ranges::count(before, '\n') + 1, column);
}

}  // namespace

JsonValue JsonValue::parse(std::string_view text, std::string place) {
  const auto limit_depth = [&](int depth, Node::parse_event_t /*event*/, Node& /*node*/) {
    if (depth > kDeepest) refuse("{} is nested more than {} deep", place, kDeepest);
    return true;
  };
  try {
    auto node = std::make_shared<const Node>(Node::parse(text, limit_depth, true, true));
    return {std::move(node), std::move(place)};
  } catch (const Node::parse_error& error) {
    refuse("{} is not valid JSON; {}", place, position_in(text, error.byte));
  } catch (const Node::exception&) {
    refuse("{} holds a number that is too large", place);
  }
}

std::optional<JsonValue> JsonValue::find(const std::string& key) const {
  const Node& node = node_of(node_);
  if (!node.is_object()) expected("an object");
  const auto member = node.find(key);
  if (member == node.end() || member->is_null()) return std::nullopt;
  return JsonValue({node_, &*member}, fmt::format("{}, {}", place_, key));
}

JsonValue JsonValue::at(const std::string& key) const {
  std::optional<JsonValue> member = find(key);
  if (!member) refuse("{} has no '{}'", place_, key);
  return *std::move(member);
}

std::vector<JsonValue> JsonValue::items() const {
  const Node& node = node_of(node_);
  if (!node.is_array()) expected("a list");
  std::vector<JsonValue> items;
  items.reserve(node.size());
  for (const Node& item : node) {
    items.push_back(JsonValue({node_, &item}, fmt::format("{}[{}]", place_, items.size())));
  }
  return items;
}

std::vector<int32_t> JsonValue::integers(int32_t least, int32_t most) const {
  const Node& node = node_of(node_);
  if (!node.is_array()) expected("a list");
  std::vector<int32_t> values;
  values.reserve(node.size());
  for (const Node& item : node) {
    if (!is_whole(item, least, most)) items()[values.size()].integer(least, most);
    values.push_back(item.get<int32_t>());
  }
  return values;
}

int64_t JsonValue::integer(int64_t least, int64_t most) const {
  if (!is_whole(node_of(node_), least, most)) {
    expected(fmt::format("a whole number from {} to {}", least, most));
  }
  return node_of(node_).get<int64_t>();
}

double JsonValue::number() const {
  const Node& node = node_of(node_);
  if (!node.is_number() || node.get<double>() < 0) expected("a number that is not negative");
  return node.get<double>();
}

bool JsonValue::boolean() const {
  if (!node_of(node_).is_boolean()) expected("true or false");
  return node_of(node_).get<bool>();
}

std::string JsonValue::text() const {
  const Node& node = node_of(node_);
  return node.is_string() ? node.get<std::string>() : node.dump();
}

void JsonValue::expected(std::string_view what) const {
  refuse("{}: expected {}, not {}", place_, what, in_quotes(node_of(node_).dump()));
}

}  // namespace synclab
