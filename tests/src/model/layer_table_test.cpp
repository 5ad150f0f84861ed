#include "model/layer_table.h"

#include <gmock/gmock.h>

#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using ::testing::HasSubstr;

double forward_flops(const LayerList& layers) {
  double flops = 0;
  for (const TableLayer& layer : layers) flops += layer.forward.flops;
  return flops;
}

// The counts are torchvision's, as are the 15.47 and 4.09 billion multiply-adds.
TEST(LayerTable, PresetsHaveThePublishedSizes) {
  EXPECT_EQ(LayerTable(vgg16_layers()).layout().count(), 138'357'544);
  EXPECT_EQ(LayerTable(resnet50_layers()).layout().count(), 25'557'032);
  EXPECT_NEAR(forward_flops(vgg16_layers()) / 2e9, 15.47, 0.01);
  EXPECT_NEAR(forward_flops(resnet50_layers()) / 2e9, 4.09, 0.01);
}

TEST(LayerTable, EveryWayOfSavingGivesTheSameLayers) {
  for (const char* text :
       {"name,parameters,forward_ms,backward_flops\n\"a,b\",1234567,1.5,2e9\n",
        "My model\n\nName;Parameters;Forward (ms);Backward "
        "FLOPs;;\n;;;\na,b;1.234.567;1,5;2,00E+09;;",
        "# parameters, by "
        "layer\nbackward_flops\tname\tparameters\tforward_us\n2e9\ta,b\t1,234,567\t1500\n",
        "\"name\", \"parameters\", \"forward_s\", \"backward_flops\"\n\"a,b\", \"1\u00a0234 567\", "
        "0.0015, \"2,000,000,000\""}) {
    SCOPED_TRACE(text);
    const LayerList layers = parse_layers(text, "f");
    ASSERT_EQ(layers.size(), 1);
    EXPECT_EQ(layers[0].name, "a,b");
    EXPECT_EQ(layers[0].parameters, 1'234'567);
    EXPECT_DOUBLE_EQ(layers[0].forward.seconds, 1.5e-3);
    EXPECT_DOUBLE_EQ(layers[0].backward.flops, 2e9);
  }
}

TEST(LayerTable, WhatIsWrongOrAmbiguousIsRefusedWithItsPlace) {
  const auto error = [](const std::string& rows) {
    return error_of([&] { parse_layers("name;parameters;forward_ms;backward_ms\n" + rows, "f"); });
  };
  EXPECT_THAT(error("a;1;1;1\nb;-5;1;1"), HasSubstr("2: 'f' line 3 (parameters)"));
  EXPECT_THAT(error("a;1.5;1;1"), HasSubstr("whole number"));
  EXPECT_THAT(error("a;1;1,500;1"), HasSubstr("decimal comma or a group"));
  EXPECT_THAT(error("a;1;1"), HasSubstr("line 2 (backward_ms)"));
  EXPECT_THAT(error("a;1;1;1;1"), HasSubstr("has 5 cells"));
  EXPECT_THAT(error("a;1;1;1\nTotal;2;1;1"), HasSubstr("line 3 is not the total"));
  EXPECT_THAT(error(""), HasSubstr("no layer"));
  EXPECT_THAT(error_of([] { parse_layers("name,parameters,forward,backward\n", "f"); }),
              HasSubstr("forward_ms"));
}

}  // namespace
}  // namespace synclab::testing
