// How records map to the tables of a result file.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "record/records.h"

namespace synclab {

// A reader opens every version up to this one. Adding a table, a column or an attribute does not
// raise it; changing the meaning of one does.
inline constexpr int64_t kFormatVersion = 1;

enum class ColumnType { integer, real, label };

struct Column {
  std::string name;
  ColumnType type;
  size_t offset;  // in the record
  size_t bytes;
  std::string unit;
  std::string description;
};

struct Table {
  std::string path;
  std::string description;
  size_t record_bytes;
  std::vector<Column> columns;

  // The same table with just these columns.
  Table only(const std::vector<std::string>& names) const;
};

template <class R>
const Table& table_of();

template <>
const Table& table_of<StepRecord>();
template <>
const Table& table_of<SpanRecord>();
template <>
const Table& table_of<HeldOutRecord>();
template <>
const Table& table_of<UpdateRecord>();
template <>
const Table& table_of<OperationRecord>();
template <>
const Table& table_of<TrafficRecord>();
template <>
const Table& table_of<MessageRecord>();
template <>
const Table& table_of<PortRecord>();
template <>
const Table& table_of<LinkRecord>();
template <>
const Table& table_of<LinkLoadRecord>();
template <>
const Table& table_of<BenchRecord>();
template <>
const Table& table_of<RankRecord>();
template <>
const Table& table_of<MemoryRecord>();
template <>
const Table& table_of<ExchangeRecord>();
template <>
const Table& table_of<ExpertRecord>();
template <>
const Table& table_of<RouteRecord>();

}  // namespace synclab
