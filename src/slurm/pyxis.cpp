#include "slurm/pyxis.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "journal/options.h"
#include "journal/system.h"

namespace guard {
namespace {

// Pyxis also takes its options from the environment, and sbatch and salloc leave theirs there.
std::string inherited_pyxis_option(const char* variable, const char* name) {
  const std::string given = environment_value(variable);
  return !given.empty() ? given
                        : environment_value(fmt::format("SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_{}", name));
}

}  // namespace

bool uses_pyxis(const Component& component) {
  return component.has("--container-image", "--container-im") ||
         component.has("--container-name", "--container-n") ||
         !inherited_pyxis_option("PYXIS_CONTAINER_IMAGE", "container_image").empty() ||
         !inherited_pyxis_option("PYXIS_CONTAINER_NAME", "container_name").empty();
}

void mount_for_pyxis(Component& component, std::string& program, TaskOrders& orders) {
  // Slurm sends the nodes only the last value of a plug-in's option, so that one must hold them all.
  Words mounts = component.values("--container-mounts");
  if (mounts.empty())
    mounts = split_text(inherited_pyxis_option("PYXIS_CONTAINER_MOUNTS", "container_mounts"), ",");
  // Without nofail, a node that lacks one of these would not start the container.
  const auto mount = [&](const std::string& source, const char* name, const char* flags) {
    std::string target = fmt::format("/.libguard/{}", name);
    if (!source.empty() && source.find_first_of(",: \t") == std::string::npos)
      mounts.push_back(fmt::format("{}:{}:{}nofail+silent", source, target, flags));
    return target;
  };
  program = mount(program, "guard", "ro+");
  orders.library = mount(orders.library, "libguard.so", "ro+");
  orders.evidence = mount(orders.evidence, "evidence", "");
  // The directory for runs may not exist yet, and only the one above it can be mounted.
  const std::filesystem::path records = default_directory();
  orders.records = mount(records.parent_path(), "tmp", "") / records.filename();
  component.option_words.push_back(fmt::format("--container-mounts={}", fmt::join(mounts, ",")));
}

}  // namespace guard
