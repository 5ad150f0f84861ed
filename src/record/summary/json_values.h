// Our values as JSON, for the files that write it.
#pragma once

#include <nlohmann/json.hpp>

#include "record/summary/verdict.h"

namespace synclab {

using Json = nlohmann::ordered_json;

inline Json or_null(const std::vector<int64_t>& values) {
  return values.empty() ? Json() : Json(values);
}

inline Json or_null(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

inline Json object_of(const Verdict& verdict) {
  return {{"bound", verdict.bound}, {"reason", verdict.reason}, {"advice", verdict.advice}};
}

// A file's name need not be UTF-8.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace synclab
