// Records on their way to rank 0: each as its kind and then its own bytes.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "record/records.h"

namespace synclab {

// Small enough that a fabric sends it at once, without waiting for rank 0 to ask.
class Packet {
 public:
  bool empty() const { return used_ == 0; }
  bool has_room() const { return used_ + 1 + sizeof(Record) <= bytes_.size(); }
  void clear() { used_ = 0; }

  void add(const Record& record) {
    std::visit([&](const auto& held) { write(record.index(), held); }, record);
  }
  void add_span(const SpanRecord& span) { write(kSpanKind, span); }

  template <class Visit, class VisitSpan = void (*)(const SpanRecord&)>
  void for_each(
      Visit visit, VisitSpan visit_span = [](const SpanRecord&) {}) const {
    for (size_t at = 0; at < used_;) {
      const bool is_span = static_cast<size_t>(bytes_[at]) == kSpanKind;
      at += 1 + (is_span ? read_as<SpanRecord>(at, visit_span) : read<0>(at, visit));
    }
  }

  bool last = false;  // of its rank

 private:
  static constexpr size_t kSpanKind = std::variant_size_v<Record>;

  template <class R>
  void write(size_t kind, const R& record) {
    static_assert(std::is_trivially_copyable_v<R> && sizeof record <= sizeof(Record));
    bytes_[used_++] = static_cast<std::byte>(kind);
    std::memcpy(&bytes_[used_], &record, sizeof record);
    used_ += sizeof record;
  }

  // These return the record's size.
  template <size_t kKind, class Visit>
  size_t read(size_t at, Visit& visit) const {
    if constexpr (kKind + 1 < std::variant_size_v<Record>) {
      if (static_cast<size_t>(bytes_[at]) != kKind) return read<kKind + 1>(at, visit);
    }
    return read_as<std::variant_alternative_t<kKind, Record>>(at, visit);
  }
  template <class R, class Visit>
  size_t read_as(size_t at, Visit& visit) const {
    R record;
    std::memcpy(&record, &bytes_[at + 1], sizeof record);
    visit(record);
    return sizeof record;
  }

  size_t used_ = 0;
  std::array<std::byte, 4000> bytes_{};
};

}  // namespace synclab
