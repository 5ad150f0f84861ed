#include <gmock/gmock.h>
#include <sys/stat.h>

#include "core/text.h"
#include "io/ini.h"
#include "io/text_file.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using ::testing::HasSubstr;
using namespace std::string_literals;

TEST(TextFile, EveryWayOfSavingGivesTheSameText) {
  const ScratchFolder folder;
  for (const std::string& saved :
       {"a\n\nb\n"s, "a\r\n\r\nb\r\n"s, "a\r\rb\r"s, "a\r\r\n\r\r\nb\r\r\n"s,
        "\xef\xbb\xbf\x61\n\nb\n"s, "\xff\xfe\x61\0\r\0\n\0\n\0b\0\n\0"s,
        "\xfe\xff\0a\0\n\0\n\0b\0\n"s, "a\0\n\0\n\0b\0\n\0"s}) {
    EXPECT_EQ(TextFile(folder.file("f", saved), "file", 99).text(), "a\n\nb\n");
  }
}

TEST(TextFile, Utf16BecomesUtf8) {
  EXPECT_EQ(clean_text("\xff\xfe\xe9\0\xac\x20\x3d\xd8\x00\xde"s), "é€😀");
}

TEST(TextFile, OtherBytesStayAsTheyAreButForAMark) {
  const std::string latin = "# the time of the step is given in \xb5s\n";
  EXPECT_EQ(clean_text(latin), latin);
  EXPECT_EQ(clean_text("\xef\xbb\xbf" + latin), latin);
  EXPECT_EQ(clean_text("5\xb5s\n"), "5\xb5s\n");
}

TEST(Narrow, ChangesOnlyFullWidthLetters) {
  EXPECT_EQ(narrow("１０ｍｓ 10² µ\xb5"), "10ms 10² µ\xb5");
}

TEST(TextFile, WhatCannotBeReadIsRefusedWithoutWaiting) {
  const ScratchFolder folder;
  const auto error = [](const std::filesystem::path& path) {
    return error_of([&] { TextFile(path, "config file", 3).text(); });
  };
  ASSERT_EQ(::mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error(folder.path() / "pipe"), HasSubstr("not a regular file"));
  EXPECT_THAT(error(folder.path()), HasSubstr("not a regular file"));
  EXPECT_THAT(error(folder.path() / "gone"), HasSubstr("No such file"));
  EXPECT_THAT(error(folder.file("big", "four")), HasSubstr("above the limit"));
}

TEST(Ini, EverySpellingOfALineReadsTheSame) {
  for (const char* line :
       {"ranks-per-node = a b", "Ranks_Per_Node=a b", "--ranks-per-node: a b",
        "  ranks-per-node = \"a b\"  # why", "ranks-per-node = 'a b'; why",
        "ranks-per-node = a b ; why", "# title\n\n[x]\nranks-per-node\t=\t“a b”"}) {
    const auto entries = parse_ini(line, "f");
    ASSERT_EQ(entries.size(), 1) << line;
    EXPECT_EQ(entries[0].key, "ranks-per-node");
    EXPECT_EQ(entries[0].value, "a b");
  }
}

TEST(Ini, MarksInsideAValueStay) {
  EXPECT_EQ(parse_ini("out = run#2;x.h5", "f")[0].value, "run#2;x.h5");
  EXPECT_EQ(parse_ini("out = \"a # b\"", "f")[0].value, "a # b");
  EXPECT_EQ(parse_ini("delay = 1:20ms", "f")[0].value, "1:20ms");
}

TEST(Ini, ABrokenLineIsNamed) {
  EXPECT_THAT(error_of([] { parse_ini("a = 1\nsteps 5", "f"); }), HasSubstr("2: 'f' line 2"));
  EXPECT_THAT(error_of([] { parse_ini("a = \"open", "f"); }), HasSubstr("never closed"));
}

}  // namespace
}  // namespace synclab::testing
