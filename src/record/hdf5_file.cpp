#include "record/hdf5_file.h"

#include <hdf5.h>

#include <cerrno>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

static_assert(std::is_same_v<hid_t, int64_t>);

constexpr hsize_t kChunkRows = 256;

// HDF5's innermost message says the most, and the system's says more still.
[[noreturn]] void throw_hdf5_error() {
  std::string cause = "unknown HDF5 error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  if (cause.find("errno") != std::string::npos && errno != 0) cause = system_message(errno);
  fail("{}", printable(cause));
}

template <class Status>
Status check(Status status) {
  if (status < 0) throw_hdf5_error();
  return status;
}

// Any HDF5 identifier, owned.
class Id {
 public:
  explicit Id(hid_t id) : id_(check(id)) {}
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);  // NOLINT(clang-analyzer-core.UndefinedBinaryOperatorResult)
  }
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Id& operator=(Id&&) = delete;

  operator hid_t() const { return id_; }

 private:
  hid_t id_ = -1;
};

Id string_type(size_t size) {
  Id type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type, size));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  if (size != H5T_VARIABLE) check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  return type;
}

Id type_of(const Column& column) {
  if (column.type == ColumnType::label) return string_type(column.bytes);
  return Id(H5Tcopy(column.type == ColumnType::integer ? H5T_NATIVE_INT64 : H5T_NATIVE_DOUBLE));
}

void write_attribute(hid_t object, const std::string& name, const Attribute& value) {
  const auto write = [&](hid_t type, const void* data) {
    if (check(H5Aexists(object, name.c_str())) > 0) check(H5Adelete(object, name.c_str()));
    const Id scalar(H5Screate(H5S_SCALAR));
    const Id attribute(H5Acreate2(object, name.c_str(), type, scalar, H5P_DEFAULT, H5P_DEFAULT));
    check(H5Awrite(attribute, type, data));
  };
  if (const auto* text = std::get_if<std::string>(&value)) {
    const char* letters = text->c_str();
    write(string_type(H5T_VARIABLE), &letters);  // h5py gives str only for variable length
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    write(H5T_NATIVE_INT64, integer);
  } else {
    write(H5T_NATIVE_DOUBLE, &std::get<double>(value));
  }
}

void read_attribute(hid_t object, const std::string& name, Attributes& into) {
  const Id attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
  const Id type(H5Aget_type(attribute));
  if (H5Sget_simple_extent_npoints(Id(H5Aget_space(attribute))) != 1) return;
  if (H5Tget_class(type) == H5T_INTEGER) {
    check(H5Aread(attribute, H5T_NATIVE_INT64, &into[name].emplace<int64_t>()));
  } else if (H5Tget_class(type) == H5T_FLOAT) {
    check(H5Aread(attribute, H5T_NATIVE_DOUBLE, &into[name].emplace<double>()));
  } else if (H5Tis_variable_str(type) > 0) {
    char* letters = nullptr;
    check(H5Aread(attribute, type, &letters));
    into[name] = letters == nullptr ? "" : letters;
    H5free_memory(letters);
  }
}

// The spaces, in memory and in the file, for `count` rows from `first` on.
std::pair<Id, Id> select_rows(hid_t dataset, hsize_t first, hsize_t count) {
  Id in_file(H5Dget_space(dataset));
  if (H5Sget_simple_extent_ndims(in_file) != 1) fail("a column is not one-dimensional");
  check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &first, nullptr, &count, nullptr));
  return {Id(H5Screate_simple(1, &count, nullptr)), std::move(in_file)};
}

// HDF5 counts what it caches by the size on disk, but a node of a column's index of chunks takes
// nine times that in memory. Rows are written and read in order, so a small cache does as well.
void limit_metadata_cache(hid_t access) {
  constexpr size_t kCacheBytes = 128 << 10;
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  check(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = kCacheBytes;
  check(H5Pset_mdc_config(access, &cache));
}

std::string path_of(const Table& table, const Column& column) {
  return table.path + "/" + column.name;
}

static_assert(H5_VERSION_GE(1, 10, 7), "synclab needs HDF5 1.10.7 or later; load a newer module");

}  // namespace

void Hdf5File::skip_clean_up_at_exit() { H5dont_atexit(); }

Hdf5File::Hdf5File(const std::filesystem::path& path, Mode mode) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_file_locking(access, false, true));
  limit_metadata_cache(access);
  file_ = check(
      mode == Mode::create
          ? H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)
          : H5Fopen(path.c_str(), mode == Mode::read ? H5F_ACC_RDONLY : H5F_ACC_RDWR, access));
}

Hdf5File::~Hdf5File() {
  if (file_ >= 0) H5Fclose(file_);
}

void Hdf5File::close() {
  check(H5Fflush(file_, H5F_SCOPE_LOCAL));
  check(H5Fclose(std::exchange(file_, -1)));
}

void Hdf5File::set_attributes(const std::string& group, const Attributes& attributes) {
  const Id object(has(group)
                      ? H5Oopen(file_, group.c_str(), H5P_DEFAULT)
                      : H5Gcreate2(file_, group.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  for (const auto& [name, value] : attributes) write_attribute(object, name, value);
}

Attributes Hdf5File::attributes(const std::string& group) const {
  Attributes found;
  if (!has(group)) return found;
  const Id object(H5Oopen(file_, group.c_str(), H5P_DEFAULT));
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5A_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names));
  for (const std::string& name : names) read_attribute(object, name, found);
  return found;
}

void Hdf5File::write_rows(const Table& table, int64_t first_row,
                          std::span<const std::byte> records) {
  if (!has(table.path)) create_table(table);
  const hsize_t count = records.size() / table.record_bytes;
  if (count == 0) return;
  std::vector<std::byte> values;
  for (const Column& column : table.columns) {
    const size_t size = column.bytes;
    values.resize(count * size);
    for (size_t row = 0; row < count; ++row) {
      std::memcpy(&values[row * size], &records[row * table.record_bytes + column.offset], size);
    }
    const Id dataset(H5Dopen2(file_, path_of(table, column).c_str(), H5P_DEFAULT));
    const hsize_t length = first_row + count;
    check(H5Dset_extent(dataset, &length));
    const auto [in_memory, in_file] = select_rows(dataset, first_row, count);
    check(H5Dwrite(dataset, type_of(column), in_memory, in_file, H5P_DEFAULT, values.data()));
    check(H5Dflush(dataset));  // closing would swallow a full disk
  }
}

int64_t Hdf5File::rows(const Table& table) const {
  if (!has(table.path)) return 0;
  const Id dataset(H5Dopen2(file_, path_of(table, table.columns[0]).c_str(), H5P_DEFAULT));
  return check(H5Sget_simple_extent_npoints(Id(H5Dget_space(dataset))));
}

void Hdf5File::read_rows(const Table& table, int64_t first_row,
                         std::span<std::byte> records) const {
  const size_t count = records.size() / table.record_bytes;
  std::vector<std::byte> values;
  for (const Column& column : table.columns) {
    if (!has(path_of(table, column))) continue;
    const size_t size = column.bytes;
    values.resize(count * size);
    const Id dataset(H5Dopen2(file_, path_of(table, column).c_str(), H5P_DEFAULT));
    const auto [in_memory, in_file] = select_rows(dataset, first_row, count);
    check(H5Dread(dataset, type_of(column), in_memory, in_file, H5P_DEFAULT, values.data()));
    for (size_t row = 0; row < count; ++row) {
      std::memcpy(&records[row * table.record_bytes + column.offset], &values[row * size], size);
    }
  }
}

std::string Hdf5File::library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return fmt::format("{}.{}.{}", major, minor, release);
}

bool Hdf5File::has(const std::string& path) const {
  return path == "/" || check(H5Lexists(file_, path.c_str(), H5P_DEFAULT)) > 0;
}

void Hdf5File::create_table(const Table& table) {
  set_attributes(table.path, {{"description", table.description}});
  const hsize_t empty = 0;
  const hsize_t unlimited = H5S_UNLIMITED;
  const Id space(H5Screate_simple(1, &empty, &unlimited));
  const Id creation(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_chunk(creation, 1, &kChunkRows));
  for (const Column& column : table.columns) {
    const Id dataset(H5Dcreate2(file_, path_of(table, column).c_str(), type_of(column), space,
                                H5P_DEFAULT, creation, H5P_DEFAULT));
    write_attribute(dataset, "unit", column.unit);
    write_attribute(dataset, "description", column.description);
  }
}

}  // namespace synclab
