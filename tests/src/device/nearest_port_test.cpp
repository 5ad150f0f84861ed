#include "device/nearest_port.h"

#include <array>
#include <cstdlib>

#include "tests/support/values.h"

namespace synclab::testing {
namespace {

// A host with three PCIe switches, of which the first two have a GPU.
class NearestPort : public ::testing::Test {
 protected:
  static constexpr const char* kGpuA = "0000:10:00.0";
  static constexpr const char* kGpuB = "0000:20:00.0";

  void TearDown() override { ::unsetenv("HWLOC_XMLFILE"); }

  void add_device(int at, const std::string& pci_class, const std::string& inside = "") {
    switches[at] += fmt::format(
        R"(<object type="PCIDev" pci_busid="0000:{}0:{:02x}.0" pci_type="{} [0000:0000] [0000:0000] 00">{}</object>)",
        at + 1, slots[at]++, pci_class, inside);
  }

  void add_card(const std::string& name, int at, const std::string& state = "4: ACTIVE",
                const std::string& layer = "InfiniBand") {
    add_device(at, "0207", fmt::format(R"(<object type="OSDev" name="{}" osdev_type="3"/>)", name));
    sysfs.file("class/infiniband/" + name + "/ports/1/state", state + "\n");
    sysfs.file("class/infiniband/" + name + "/ports/1/link_layer", layer + "\n");
  }

  std::string nearest(const char* gpu, int place_on_host) const {
    const char* sets = R"(cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1")";
    std::string xml = fmt::format(R"(<?xml version="1.0"?>
<topology version="2.0"><object type="Machine" os_index="0" {0} allowed_cpuset="0x1" allowed_nodeset="0x1">
<object type="NUMANode" os_index="0" {0}/><object type="PU" os_index="0" {0}/>)",
                                  sets);
    for (int at = 0; at < 3; ++at) {
      xml += fmt::format(
          R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{0}0-{0}0]">{1}</object>)",
          at + 1, switches[at]);
    }
    ::setenv("HWLOC_XMLFILE", sysfs.file("tree.xml", xml + "</object></topology>\n").c_str(), 1);
    return nearest_port(gpu, place_on_host, sysfs.path());
  }

  void SetUp() override {
    add_device(0, "0302");
    add_device(1, "0302");
  }

  ScratchFolder sysfs;
  std::array<std::string, 3> switches;
  std::array<int, 3> slots{};
};

TEST_F(NearestPort, IsAnActiveInfiniBandOneOnTheSameSwitch) {
  EXPECT_EQ(nearest(kGpuA, 0), "");
  add_card("mlx5_0", 1);
  add_card("mlx5_1", 0, "1: DOWN");
  add_card("mlx5_2", 0, "4: ACTIVE", "Ethernet");
  add_card("mlx5_3", 0);
  EXPECT_EQ(nearest(kGpuA, 0), "mlx5_3:1");
  EXPECT_EQ(nearest(kGpuB, 1), "mlx5_0:1");
  EXPECT_EQ(nearest("0000:77:00.0", 0), "");
}

TEST_F(NearestPort, RanksSpreadOverPortsThatAreEquallyNear) {
  add_card("mlx5_0", 2);
  add_card("mlx5_1", 2);
  EXPECT_EQ(nearest(kGpuA, 0), "mlx5_0:1");
  EXPECT_EQ(nearest(kGpuB, 1), "mlx5_1:1");
}

}  // namespace
}  // namespace synclab::testing
