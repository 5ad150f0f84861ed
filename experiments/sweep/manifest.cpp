#include "experiments/sweep/manifest.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "core/text_file.h"

namespace synclab::sweep {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kManifestVersion = 1;

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string manifest_text(const Study& study, const std::vector<Run>& runs) {
  Json json{{"format", "synclab-sweep"},
            {"format_version", kManifestVersion},
            {"study", study.path.filename().string()},
            {"question", study.question},
            {"text", TextFile(study.path, "study file", 1 << 20).text()}};
  for (const Run& run : runs) {
    const Point& point = run.launch->point();
    Json axes = Json::object();
    for (const auto& [key, text] : point.axes) axes[key] = text;
    json["runs"].push_back(
        {{"file", run.stem + ".h5"}, {"name", point.name}, {"repeat", run.repeat}, {"axes", axes}});
  }
  return dump(json, 1) + "\n";
}

std::string study_of_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  if (!std::filesystem::exists(path)) return "";
  const Json json = Json::parse(TextFile(path, "list of runs", 1 << 30).text(), nullptr, false);
  if (!json.is_object() || !json.contains("study") || !json["study"].is_string()) {
    refuse("{} is not a sweep's list of runs; delete it, or choose another --out",
           in_quotes(path.string()));
  }
  return json["study"];
}

std::string to_json(const Tally& tally) {
  return dump({{"status", tally.failure_logs.empty() ? "complete" : "failed"},
               {"folder", tally.folder},
               {"runs", tally.runs},
               {"kept", tally.kept},
               {"completed", tally.completed},
               {"failure_logs", tally.failure_logs}},
              -1);
}

}  // namespace synclab::sweep
