#include "experiments/commands/sweep/manifest.h"

#include "core/text.h"
#include "experiments/report/json.h"
#include "io/json.h"
#include "io/text_file.h"

namespace synclab::sweep {

std::string manifest_text(const Study& study, const std::vector<Run>& runs) {
  SweepManifest manifest{study.path.filename().string(), study.question,
                         std::string(TextFile(study.path, "study file", 1 << 20).text())};
  for (const Run& run : runs) {
    const Point& point = run.launch->point();
    manifest.runs.push_back({run.stem + ".h5", point.name, run.repeat, point.axes});
  }
  return to_json(manifest) + "\n";
}

std::string study_of_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  if (!std::filesystem::exists(path)) return "";
  const TextFile file(path, "list of runs", 1 << 30);
  try {
    return JsonValue::parse(file.text(), kManifestName).at("study").text();
  } catch (const Error&) {
    refuse("{} is not a sweep's list of runs; delete it, or choose another --out",
           in_quotes(path.string()));
  }
}

}  // namespace synclab::sweep
