// The little of HDF5 that result files need: attributes, and tables as groups of 1-D datasets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/attributes.h"
#include "core/range.h"
#include "record/tables.h"

namespace synclab {

class Hdf5File {
 public:
  enum class Mode { read, write, create };

  // Takes no file lock: locks fail on some cluster file systems, and ResultWriter needs none.
  Hdf5File(const std::filesystem::path& path, Mode mode);
  ~Hdf5File();
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;

  // Unlike the destructor, this reports what could not be written.
  void close();

  // Makes the group if need be.
  void set_attributes(const std::string& group, const Attributes& attributes);

  // Those of a type that Attribute has; none for a group that is not there.
  Attributes attributes(const std::string& group) const;

  // Makes the table if need be, and makes it end with these records, from `first_row` on.
  void write_rows(const Table& table, int64_t first_row, std::span<const std::byte> records);

  int64_t rows(const Table& table) const;

  // Fields whose column the file lacks stay as they are.
  void read_rows(const Table& table, int64_t first_row, std::span<std::byte> records) const;

  // Calls visit(record) for each row, holding only a block of them at a time. Where `columns` are
  // named, only those are read, and the other fields have their defaults.
  template <class R, class Visit>
  void for_each(Visit visit, const std::vector<std::string>& columns = {}) const {
    constexpr int64_t kBlockRows = 4096;
    const Table table = columns.empty() ? table_of<R>() : table_of<R>().only(columns);
    const Range all{0, rows(table)};
    for (int64_t i = 0; i < ceil_div(all.count, kBlockRows); ++i) {
      const Range block = all.block(i, kBlockRows);
      std::vector<R> records(block.count);
      read_rows(table, block.begin, std::as_writable_bytes(std::span(records)));
      for (const R& record : records) visit(record);
    }
  }

  // The same, with steps counted from the first of a resumed run.
  template <class R, class Visit>
  void for_each_step(Visit visit, const std::vector<std::string>& columns = {}) const {
    const Attributes root = attributes("/");
    const auto first = root.find("first_step");
    const int64_t* offset = first == root.end() ? nullptr : std::get_if<int64_t>(&first->second);
    const auto shifted = [&](R record) {
      record.step -= offset == nullptr ? 0 : *offset;
      visit(record);
    };
    for_each<R>(shifted, columns);
  }

  static std::string library_version();

  // For a program in which nobody else uses HDF5, before any other call: after a failed write, the
  // library's clean-up at exit can crash.
  static void skip_clean_up_at_exit();

 private:
  bool has(const std::string& path) const;
  void create_table(const Table& table);

  int64_t file_ = -1;
};

}  // namespace synclab
