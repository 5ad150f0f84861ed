#include "model/data/corpus.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using namespace std::string_literals;

// Mostly what a cut must not part: line ends, surrogate pairs, and what looks like a mark.
std::string awkward_file(std::mt19937& random, int unit_bytes, bool big_endian, int letters) {
  const std::vector<std::vector<uint32_t>> choices{{'a'}, {'\r'},   {'\r', '\n'},    {'\n'},
                                                   {0},   {0xfeff}, {0xd83d, 0xde00}};
  std::vector<uint32_t> units{unit_bytes == 1 ? uint32_t{'x'} : 0xfeff, 'x'};
  for (int i = 0; i < letters; ++i) {
    for (const uint32_t unit : choices[random() % choices.size()]) units.push_back(unit);
  }
  std::string bytes;
  for (const uint32_t unit : units) {
    for (int i = 0; i < unit_bytes; ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? unit_bytes - 1 - i : i));
  }
  return bytes;
}

TEST(CutText, ThePartsTextsAddUpToTheWhole) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    const std::string raw = awkward_file(random, 1 << trial % 3, trial % 2 == 1, 40);
    std::string joined;
    cut_text(raw, 4 + 4 * (random() % 3), [&](TextPart part) { joined += part.text(); });
    ASSERT_EQ(joined, clean_text(raw)) << "trial " << trial;
  }
}

TEST(Corpus, ReadsAsItsFilesJoined) {
  std::mt19937 random(2);
  const ScratchFolder folder;
  Corpus corpus;
  std::string expected;
  int files = 0;
  for (const std::string& raw :
       {awkward_file(random, 2, false, 110'000), "a\r\nb"s, ""s,
        "\xef\xbb\xbf" + std::string(300'001, 'p') + "\r\n" + std::string(50'000, 'q')}) {
    corpus.add(folder.file(std::to_string(files++), raw));
    expected += clean_text(raw);
  }
  EXPECT_EQ(corpus.copied_bytes(), 3);
  Checksum sum;
  sum.add(std::as_bytes(std::span(expected)));
  EXPECT_EQ(corpus.checksum(), sum.value());
  ASSERT_TRUE(corpus.read({0, corpus.size()}) == expected);
  for (int trial = 0; trial < 100; ++trial) {
    const auto begin = static_cast<int64_t>(random() % (expected.size() - 9000));
    const auto count = static_cast<int64_t>(1 + random() % 9000);
    ASSERT_TRUE(corpus.read({begin, count}) == expected.substr(begin, count));
  }
}

}  // namespace
}  // namespace synclab::testing
