// The library as C functions, for results/synclab/library/, which calls them through ctypes. That
// needs no compiler, and binds to no version of Python or PyTorch.
//
// A function that fails returns null or -1, and synclab_error() then has the message.
#include <array>
#include <functional>
#include <map>

#include "core/text.h"
#include "core/units.h"
#include "runtime/process_context.h"
#include "synclab/synclab.h"

namespace synclab {
namespace {

// Changes with any signature, struct or number in this file.
constexpr int kInterfaceVersion = 2;

thread_local std::string c_text;  // the last that this thread was given

template <class Result, class Call>
Result or_failure(Result failure, Call call) noexcept {
  try {
    return call();
  } catch (const std::exception& exception) {
    c_text = as_error(exception).what();
    return failure;
  }
}

template <class Call>
int status_of(Call call) {
  return or_failure(-1, [&] {
    call();
    return 0;
  });
}

template <class Call>
Work* work_of(Call call) {
  return or_failure<Work*>(nullptr, [&] { return new Work(call()); });
}

// Both return -1 if they fail. `get` returns the size of the value, or -2 while there is none, and
// copies it if there is room.
using SetKey = int64_t (*)(const char* key, const char* value, int64_t size);
using GetKey = int64_t (*)(const char* key, char* value, int64_t room);

class ForeignStore final : public Store {
 public:
  ForeignStore(SetKey set_key, GetKey get_key) : set_(set_key), get_(get_key) {}

  void set(const std::string& key, const std::string& value) override {
    checked(set_(key.c_str(), value.data(), std::ssize(value)));
  }

  std::optional<std::string> get(const std::string& key) override {
    std::string value(4096, 0);
    for (int64_t room = 0; room < std::ssize(value);) {
      room = std::ssize(value);
      const int64_t size = checked(get_(key.c_str(), value.data(), room));
      if (size < 0) return std::nullopt;
      value.resize(size);
    }
    return value;
  }

 private:
  static int64_t checked(int64_t status) {
    if (status == -1) fail("the ranks' key-value store does not answer; see whether rank 0 runs");
    return status;
  }

  SetKey set_;
  GetKey get_;
};

void set_option(JobOptions& options, const std::string& name, const std::string& value) {
  const auto number = [&](int least) {
    return static_cast<int>(parse_integer(value, least, 1 << 20));
  };
  const std::map<std::string, std::function<void()>> setters{
      {"sync", [&] { options.sync = keyword(value); }},
      {"transport", [&] { options.transport = keyword(value); }},
      {"device", [&] { options.device = keyword(value); }},
      {"wire", [&] { options.wire = keyword(value); }},
      {"compress", [&] { options.compress = keyword(value); }},
      {"out", [&] { options.out = value; }},
      {"name", [&] { options.name = value; }},
      {"model", [&] { options.model = value; }},
      {"overwrite", [&] { options.overwrite = parse_bool(value); }},
      {"trace", [&] { options.trace = parse_bool(value); }},
      {"mapped", [&] { options.mapped = parse_bool(value); }},
      {"gpu", [&] { options.gpu = number(0); }},
      {"ranks-per-node", [&] { options.ranks_per_node = number(1); }},
      {"shards", [&] { options.shards = number(1); }},
      {"servers", [&] { options.servers = number(0); }},
      {"threads", [&] { options.threads = number(1); }},
      {"chunk", [&] { options.chunk_bytes = parse_size(value); }},
      {"timeout", [&] { options.timeout_s = parse_time(value); }}};
  try {
    setters.at(name)();
  } catch (const Error& error) {
    refuse("--{}: {}", name, error.what());
  }
}

struct ForeignArray {
  void* data;
  int64_t count;
  int32_t type;  // 0 for bytes, or then as in array_of()
  int32_t on_gpu;
  void* stream;
};

template <class T>
Array typed(const ForeignArray& array) {
  const std::span values(static_cast<T*>(array.data), array.count);
  return array.on_gpu != 0 ? Array(values, MemoryKind::device, array.stream) : Array(values);
}

Array array_of(const ForeignArray* array) {
  constexpr std::array kMakers{typed<std::byte>, typed<float>,    typed<double>,
                               typed<Float16>,   typed<Bfloat16>, typed<int64_t>};
  return kMakers.at(array->type)(*array);
}

}  // namespace

extern "C" {

int synclab_version() { return kInterfaceVersion; }
const char* synclab_error() { return c_text.c_str(); }

// What rank 0 of MPI gives, or null.
const char* synclab_mpi_broadcast(const char* text) {
  return or_failure<const char*>(nullptr, [&] {
    const std::shared_ptr<Bootstrap> ranks = make_mpi_bootstrap();
    ProcessContext context(ranks);
    c_text = context.all_gather(text, "finding rank 0")[0];
    ranks->close();
    return c_text.c_str();
  });
}

// `options` has names and values by turns, and then null. Without `set`, MPI's ranks meet.
Job* synclab_open(const char* const* options, int rank, int size, SetKey set, GetKey get) {
  return or_failure<Job*>(nullptr, [&] {
    JobOptions all{.progress_thread = true};
    for (; *options != nullptr; options += 2) set_option(all, options[0], options[1]);
    if (set != nullptr)
      all.bootstrap = make_store_bootstrap(std::make_shared<ForeignStore>(set, get), rank, size);
    return new Job(all);
  });
}

const char* synclab_notes(Job* job) { return (c_text = join(job->notes(), "\n")).c_str(); }
int synclab_serve(Job* job) {
  return status_of([&] { job->serve(); });
}
int synclab_close(Job* job) {
  return status_of([&] { job->close(); });
}
int synclab_abort(Job* job, const char* why) {
  return status_of([&] { job->abort(why); });
}
void synclab_free_job(Job* job) { delete job; }

int synclab_end_step(Job* job, int64_t samples, double forward_s, double update_s,
                     const char* optimizer) {
  return status_of([&] { job->end_step({samples, forward_s, update_s, optimizer}); });
}

// With no members, the world.
Communicator* synclab_group(Job* job, const int* members, int count) {
  return or_failure<Communicator*>(nullptr, [&] {
    Communicator& world = job->world();
    return new Communicator(count == 0 ? world
                                       : world.create_group({members, members + count}).wait());
  });
}
void synclab_free_group(Communicator* group) { delete group; }

Work* synclab_all_reduce(Communicator* group, const ForeignArray* data, int is_bucket) {
  return work_of([&] {
    return is_bucket != 0 ? group->all_reduce_bucket(array_of(data))
                          : group->all_reduce(array_of(data));
  });
}
Work* synclab_all_reduce_compressed(Communicator* group, const ForeignArray* data, int bucket,
                                    const int64_t* rows_and_columns, int tensors) {
  return work_of([&] {
    std::vector<TensorShape> shapes(tensors);
    for (TensorShape& shape : shapes) shape = {*rows_and_columns++, *rows_and_columns++};
    return group->all_reduce_compressed(array_of(data), bucket, shapes);
  });
}
Work* synclab_reduce_scatter(Communicator* group, const ForeignArray* in, const ForeignArray* out) {
  return work_of([&] { return group->reduce_scatter(array_of(in), array_of(out)); });
}
Work* synclab_all_gather(Communicator* group, const ForeignArray* in, const ForeignArray* out) {
  return work_of([&] { return group->all_gather(array_of(in), array_of(out)); });
}
Work* synclab_broadcast(Communicator* group, const ForeignArray* data, int root) {
  return work_of([&] { return group->broadcast(array_of(data), root); });
}
Work* synclab_all_to_all(Communicator* group, const ForeignArray* in, const int64_t* in_counts,
                         const ForeignArray* out, const int64_t* out_counts) {
  const auto size = static_cast<size_t>(group->size());
  return work_of([&] {
    return group->all_to_all(array_of(in), {in_counts, size}, array_of(out), {out_counts, size});
  });
}
Work* synclab_send(Communicator* group, const ForeignArray* data, int peer, int tag) {
  return work_of([&] { return group->send(array_of(data), peer, tag); });
}
Work* synclab_receive(Communicator* group, const ForeignArray* data, int peer, int tag) {
  return work_of([&] { return group->receive(array_of(data), peer, tag); });
}
Work* synclab_barrier(Communicator* group) {
  return work_of([&] { return group->barrier(); });
}

// These three return 1 if it is completed.
int synclab_is_completed(Work* work) {
  return or_failure(-1, [&] { return int{work->is_completed()}; });
}
int synclab_wait_for(Work* work, double seconds) {
  return or_failure(-1, [&] { return int{work->wait_for(seconds)}; });
}
int synclab_sleep_for(Work* work, double seconds) {
  return or_failure(-1, [&] { return int{work->sleep_for(seconds)}; });
}
void synclab_mark_awaited(Work* work) { work->mark_awaited(); }
void synclab_free_work(Work* work) { delete work; }

}  // extern "C"
}  // namespace synclab
