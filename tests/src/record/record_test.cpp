#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>

#include "core/descriptor.h"
#include "record/collector.h"
#include "record/hdf5_file.h"
#include "record/summary/summary.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

template <class R>
std::vector<R> rows_of(const fs::path& path) {
  std::vector<R> rows;
  Hdf5File(path, Hdf5File::Mode::read).for_each<R>([&](const R& row) { rows.push_back(row); });
  return rows;
}

std::string bytes_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class Recording : public ::testing::Test {
 protected:
  void append_steps(ResultWriter& writer, int count) {
    std::vector<StepRecord> records(count);
    for (StepRecord& record : records) record.step = written++;
    writer.append<StepRecord>(records);
    writer.flush();
  }

  void expect_all_steps() const {
    const auto rows = rows_of<StepRecord>(path);
    ASSERT_EQ(std::ssize(rows), written);
    for (int64_t i = 0; i < written; ++i) ASSERT_EQ(rows[i].step, i);
  }

  ScratchFolder folder;
  fs::path path = folder.path() / "run.h5";
  int64_t written = 0;
};

TEST_F(Recording, AfterEveryFlushTheFileHoldsEveryRowOnce) {
  {
    ResultWriter writer(path, false);
    for (const int count : {0, 3, 0, 5000, 1, 1}) {
      append_steps(writer, count);
      expect_all_steps();
    }
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Recording, AFileThatAReaderHoldsNeverChanges) {
  ResultWriter writer(path, false);
  append_steps(writer, 2);
  append_steps(writer, 2);
  const Descriptor reader(::open(path.c_str(), O_RDONLY));
  ASSERT_EQ(::flock(reader.get(), LOCK_SH), 0);
  const std::string held = fmt::format("/proc/self/fd/{}", reader.get());
  const std::string before = bytes_of(held);
  for (int i = 0; i < 3; ++i) append_steps(writer, 300);
  EXPECT_TRUE(bytes_of(held) == before);
  expect_all_steps();
}

TEST_F(Recording, AFileThatAppearsMeanwhileIsNotOverwritten) {
  ResultWriter writer(path, false);
  folder.file("run.h5", "another run's");
  EXPECT_THAT(error_of([&] { writer.flush(); }), HasSubstr("already exists"));
  EXPECT_EQ(bytes_of(path), "another run's");
}

TEST_F(Recording, SkewIsTheWaitForTheLastArrival) {
  Collector collector(path, false, "train", "measured", 2);
  collector.add(OperationRecord{
      .rank = 1, .participants = 2, .bytes = 4'000'000'000, .start_s = 13, .transfer_s = 2});
  collector.add(OperationRecord{
      .rank = 0, .participants = 2, .bytes = 4'000'000'000, .start_s = 10, .transfer_s = 4});
  collector.close("complete");
  const auto rows = rows_of<OperationRecord>(path);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(std::tuple(rows[0].skew_s, rows[0].transfer_s, rows[0].algbw_gbs), std::tuple(3, 1, 4));
  EXPECT_EQ(std::tuple(rows[1].skew_s, rows[1].transfer_s, rows[1].algbw_gbs), std::tuple(0, 2, 2));
}

TEST_F(Recording, AStepThatARankNeverReportedIsKeptButNotSummarised) {
  Collector collector(path, false, "train", "measured", 3);
  collector.set("/", {{"workers", int64_t{2}}});
  collector.add(StepRecord{.rank = 0, .samples = 3, .loss = 1, .gradient_squares = 1, .parts = 3});
  collector.add(StepRecord{.rank = 1, .samples = 1, .loss = 5, .gradient_squares = 8, .parts = 3});
  collector.add(StepRecord{.rank = 2, .gradient_squares = 16, .parts = 3});
  collector.add(StepRecord{.step = 1, .rank = 0, .samples = 3, .loss = 0.5, .parts = 3});
  collector.close("failed");
  EXPECT_EQ(rows_of<StepRecord>(path).size(), 3);
  EXPECT_EQ(summarise(path).train->loss, Doubles{2});
  EXPECT_EQ(summarise(path).train->grad_norm, Doubles{5});
}

TEST_F(Recording, AnIterationCountsOnceAllWorkersHaveReportedIt) {
  Collector collector(path, false, "bench", "measured", 2);
  collector.set("/", {{"workers", int64_t{2}}});
  for (const int64_t i : {0, 1, 2}) {
    collector.add(BenchRecord{.iteration = i, .rank = 0, .worker = 1, .time_s = 1});
  }
  collector.add(BenchRecord{.iteration = 0, .rank = 1, .worker = 1, .time_s = 2});
  collector.add(BenchRecord{.iteration = 1, .rank = 1, .worker = 1, .time_s = 4});
  collector.close("failed");
  EXPECT_EQ(summarise(path).bench.at(0).time_s, 3);
}

TEST_F(Recording, OnlyTheColumnsAskedForAreRead) {
  Collector collector(path, false, "bench", "measured", 1);
  collector.add(BenchRecord{.bytes = 8, .time_s = 2});
  collector.close("complete");
  BenchRecord read;
  Hdf5File(path, Hdf5File::Mode::read)
      .for_each<BenchRecord>([&](const BenchRecord& row) { read = row; }, {"time_s"});
  EXPECT_EQ(read.time_s, 2);
  EXPECT_EQ(read.bytes, 0);
}

TEST_F(Recording, ForeignAndNewerFilesAreRefused) {
  EXPECT_THAT(error_of([&] { summarise(folder.file("text", "no HDF5")); }),
              HasSubstr("2: cannot read"));
  Hdf5File(path, Hdf5File::Mode::create).close();
  EXPECT_THAT(error_of([&] { summarise(path); }), HasSubstr("another program"));
  Hdf5File(path, Hdf5File::Mode::write)
      .set_attributes("/", {{"format", "synclab"}, {"format_version", kFormatVersion + 1}});
  EXPECT_THAT(error_of([&] { summarise(path); }), HasSubstr("use a newer synclab"));
}

}  // namespace
}  // namespace synclab::testing
