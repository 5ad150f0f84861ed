// Ranks that find each other without MPI, through an empty folder that all of them see:
//
//   mkdir store; for rank in 0 1 2; do ./file_store store $rank 3 & done; wait
#include <synclab/synclab.h>

#include <filesystem>
#include <fstream>
#include <iterator>

class FileStore : public synclab::Store {
 public:
  explicit FileStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Renamed into place, so that nobody reads half a value.
  void set(const std::string& key, const std::string& value) override {
    std::ofstream(folder_ / (key + ".draft")) << value;
    std::filesystem::rename(folder_ / (key + ".draft"), folder_ / key);
  }

  std::optional<std::string> get(const std::string& key) override {
    std::ifstream file(folder_ / key);
    if (!file) return std::nullopt;
    return std::string(std::istreambuf_iterator<char>(file), {});
  }

 private:
  std::filesystem::path folder_;
};

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const int rank = std::stoi(argv[2]);
  const auto store = std::make_shared<FileStore>(argv[1]);
  synclab::Job job({.bootstrap = synclab::make_store_bootstrap(store, rank, std::stoi(argv[3]))});

  // The even ranks and the odd ranks each add up their numbers.
  synclab::Communicator half = job.world().split(rank % 2).wait();
  int64_t sum = rank;
  half.all_reduce(std::span(&sum, 1)).wait();
  fmt::print("rank {}: {}\n", rank, sum);
}
