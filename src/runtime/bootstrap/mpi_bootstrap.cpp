#include "runtime/bootstrap/mpi_bootstrap.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>

#include "comm/mpi/mpi_calls.h"
#include "core/host.h"
#include "record/hdf5_file.h"
#include "runtime/bootstrap/launcher.h"

namespace synclab {
namespace {

// MPI_Finalize waits for all ranks, so a process with a job that failed must leave without it.
std::atomic<bool> a_job_has_failed = false;

bool mpi_has(int (*state)(int*)) {
  int flag = 0;
  state(&flag);
  return flag != 0;
}

class MpiBootstrap final : public Bootstrap {
 public:
  // With `duplicates`, the first all_gather() makes a communicator of our own.
  explicit MpiBootstrap(bool duplicates) : all_(duplicates ? MPI_COMM_NULL : MPI_COMM_WORLD) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::optional<int> mpi_communicator() const override { return MPI_Comm_c2f(all_); }

  std::vector<std::string> all_gather(const std::string& mine,
                                      const std::function<void()>& wait) override {
    // MPI cannot cancel a collective, so should the wait throw, its buffers must stay.
    auto* const swap = new Swap{
        mine, static_cast<int>(mine.size()), std::vector<int>(size_), std::vector<int>(size_), "",
        all_};
    auto& [sent, size, sizes, offsets, all, comm] = *swap;

    MPI_Request request = MPI_REQUEST_NULL;
    const auto complete = [&](int status, const char* call) {
      check_mpi(status, call, rank_);
      for (int done = 0;; wait()) {
        check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call, rank_);
        if (done != 0) return;
      }
    };
    if (comm == MPI_COMM_NULL) {
      complete(MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request), "MPI_Comm_idup");
      MPI_Comm_set_errhandler(all_ = comm, MPI_ERRORS_RETURN);
    }
    complete(MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, comm, &request),
             "MPI_Iallgather");
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
    all.resize(offsets.back() + sizes.back());
    complete(MPI_Iallgatherv(sent.data(), size, MPI_CHAR, all.data(), sizes.data(), offsets.data(),
                             MPI_CHAR, comm, &request),
             "MPI_Iallgatherv");

    const std::unique_ptr<Swap> finished(swap);
    std::vector<std::string> result(size_);
    for (int rank = 0; rank < size_; ++rank) result[rank] = all.substr(offsets[rank], sizes[rank]);
    return result;
  }

  // MPI may still hold the end of a collective.
  void progress() override {
    int found = 0;
    if (size_ > 1 && all_ != MPI_COMM_NULL)
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, all_, &found, MPI_STATUS_IGNORE);
  }

  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
  void before_end(const std::function<void()>& close_job) override {
    const auto on_delete = [](MPI_Comm /*comm*/, int /*key*/, void* value, void* /*extra*/) {
      (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(value)))();
      return MPI_SUCCESS;
    };
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, new std::function<void()>(close_job));
  }

  void close() override {
    if (all_ != MPI_COMM_WORLD && all_ != MPI_COMM_NULL) MPI_Comm_free(&all_);
  }

  void abandon() override { a_job_has_failed = true; }

 private:
  struct Swap {
    std::string mine;
    int size;
    std::vector<int> sizes;
    std::vector<int> offsets;
    std::string all;
    MPI_Comm comm;
  };

  MPI_Comm all_;
  int rank_ = 0;
  int size_ = 1;
};

std::string library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return std::string(split(split(text.data(), '\n')[0], ',')[0]);
}

// The user's MCA settings, without the many by which the launcher talks to its ranks.
std::string mca_settings() {
  const std::string all = environment_settings("OMPI_MCA_");
  std::vector<std::string> kept;
  for (const std::string_view line : split(all, '\n')) {
    const auto about = [&](std::string_view part) {
      return line.starts_with(fmt::format("OMPI_MCA_{}", part));
    };
    const std::array parts{"btl", "coll", "pml", "mtl", "osc", "mpi_", "hwloc", "rmaps"};
    if (std::ranges::any_of(parts, about)) kept.emplace_back(line);
  }
  return join(kept, "\n");
}

}  // namespace

int init_mpi(int thread_level) {
  // Alone, Open MPI would otherwise start a daemon that outlives an error.
  ::setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  int provided = 0;
  return MPI_Init_thread(nullptr, nullptr, thread_level, &provided);
}

std::shared_ptr<Bootstrap> make_world_bootstrap() { return std::make_shared<MpiBootstrap>(false); }

std::shared_ptr<Bootstrap> make_mpi_bootstrap() {
  if (mpi_has(MPI_Finalized)) refuse("MPI has ended; make the job before MPI_Finalize");
  if (!mpi_has(MPI_Initialized)) {
    check_mpi(init_mpi(MPI_THREAD_SERIALIZED), "MPI_Init", launcher_rank());
    const auto finalize = [](int status, void* /*unused*/) {
      if (status == 0 && !a_job_has_failed && !mpi_has(MPI_Finalized)) MPI_Finalize();
    };
    Hdf5File::library_version();  // starts it, so that it ends after a job that is still open
    ::on_exit(finalize, nullptr);
  }
  auto bootstrap = std::make_shared<MpiBootstrap>(true);
  refuse_foreign_launcher(bootstrap->size());
  return bootstrap;
}

Attributes describe_mpi() { return {{"mpi", library_version()}, {"mpi_settings", mca_settings()}}; }

}  // namespace synclab
