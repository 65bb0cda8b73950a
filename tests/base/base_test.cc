#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <random>

#include "base/arithmetic.h"
#include "base/file.h"
#include "base/float_flags.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

auto FailsWith(const std::string& part) { return testing::ThrowsMessage<Error>(testing::HasSubstr(part)); }

TEST(Arithmetic, DividesAsRealNumbersDo) {
  for (int64_t a = -20; a <= 20; ++a) {
    for (int64_t b = 1; b <= 7; ++b) {
      const double quotient = static_cast<double>(a) / static_cast<double>(b);
      EXPECT_EQ(FloorDivide(a, b), std::floor(quotient));
      EXPECT_EQ(CeilDivide(a, b), std::ceil(quotient));
    }
  }
  EXPECT_EQ(CeilDivide(INT64_MAX, 2), int64_t{1} << 62);
  EXPECT_EQ(CheckedAdd(INT64_MAX, -1), INT64_MAX - 1);
  EXPECT_THAT([] { CheckedAdd(INT64_MAX, 1); }, FailsWith("too large"));
  EXPECT_THAT([] { CheckedMultiply(INT64_MIN, -1); }, FailsWith("too large"));
}

TEST(Error, GainsContextAndKeepsItsOwnHelp) {
  const Error error = Error(ErrorKind::kShape, "cause").Within("inner", "first").Within("outer", "second");
  EXPECT_EQ(error.kind(), ErrorKind::kShape);
  EXPECT_STREQ(error.what(), "outer: inner: cause");
  EXPECT_EQ(error.help(), "first");
}

TEST(Format, SpellsAmounts) {
  EXPECT_EQ(Counted(0, "note") + Counted(1, "note"), "0 notes1 note");
  EXPECT_EQ(FormatBytes(1023), "1023 bytes");
  EXPECT_EQ(FormatBytes(1.5 * (1 << 20)), "1.5 MiB");
  EXPECT_EQ(FormatBytes(0x1p71), "2048.0 EiB");
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  const std::pair<std::string, std::string> cases[] = {
      {"plain é 入力 🙂", "plain é 入力 🙂"},
      {"\x1b[2J\r\n\x7f", R"(\x1b[2J\x0d\x0a\x7f)"},
      {std::string(1, '\0'), R"(\x00)"},
      {"\xc2\x9b", R"(\xc2\x9b)"},                    // A C1 control.
      {{'\xe2', '\x80', '\xae'}, R"(\xe2\x80\xae)"},  // Right-to-left override.
      {"\xc0\xaf", R"(\xc0\xaf)"},                    // Overlong.
      {"\xed\xa0\x80", R"(\xed\xa0\x80)"},            // A surrogate.
      {"\xf4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},    // Past the last code point.
      {"\xe5\x85", R"(\xe5\x85)"},                    // Cut short.
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(Printable(text), expected);
}

TEST(Printable, GivesWholeCharactersForAnyBytes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes(random() % 8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() % 3 == 0 ? random() : 0x80 + random() % 0x70);
    const std::string text = Printable(bytes);
    ASSERT_EQ(Printable(text), text);
    for (size_t at = 0; at < text.size(); at += Utf8Length(text.substr(at))) {
      ASSERT_GT(Utf8Length(text.substr(at)), 0);
      ASSERT_GE(static_cast<uint8_t>(text[at]), 0x20);
    }
  }
}

TEST(Quoted, ShortensBetweenCharacters) {
  EXPECT_EQ(Quoted(""), "''");
  EXPECT_EQ(Quoted(std::string(299, 'a') + "入力"), "'" + std::string(299, 'a') + "入...'");
}

TEST(FloatFlags, MarkTheBirthOfAFaultOnce) {
  const auto flags_of_quotient = [](float a, float b) {
    TakeFaultFlags();
    const volatile float divisor = b;
    [[maybe_unused]] const volatile float quotient = a / divisor;
    return TakeFaultFlags();
  };
  EXPECT_EQ(flags_of_quotient(0, 0), FE_INVALID);
  EXPECT_EQ(flags_of_quotient(1, 0), FE_DIVBYZERO);
  EXPECT_EQ(flags_of_quotient(1e30F, 1e-30F), FE_OVERFLOW);
  EXPECT_EQ(flags_of_quotient(INFINITY, 3) | flags_of_quotient(NAN, 3) | flags_of_quotient(1e-30F, 1e30F), 0);
  RaiseFaultFlags(FE_OVERFLOW);
  EXPECT_EQ(TakeFaultFlags(), FE_OVERFLOW);
  EXPECT_EQ(TakeFaultFlags(), 0);
}

TEST(Memory, IsAlignedOrRefused) {
  for (const size_t bytes : {0, 1, 100, 3 << 20}) {
    const auto block = AllocateBytes(bytes);
    ASSERT_NE(block, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % kAlignment, 0);
  }
  EXPECT_THAT([] { AllocateBytes(size_t{1} << 60); }, FailsWith("cannot allocate 1.0 EiB"));
}

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  static std::string Read(const std::string& path) { return std::string(MappedFile::Open(path)->bytes()); }
  int64_t FileCount() const { return std::distance(fs::directory_iterator(folder_), {}); }

  const std::string folder_ = Format("{}tensorsan-files-{}", testing::TempDir(), getpid());
  const std::string path_ = folder_ + "/file";
};

TEST_F(Files, AReaderKeepsTheOldContent) {
  const std::string large(100000, 'a');
  WriteFileAtomically(path_, {large, "", "end"});
  const auto old = MappedFile::Open(path_);
  WriteFileAtomically(path_, {});
  old->Release(old->bytes());
  EXPECT_EQ(old->bytes(), large + "end");
  EXPECT_EQ(Read(path_), "");
  EXPECT_EQ(FileCount(), 1);
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAndNoOther) {
  WriteFileAtomically(path_, {"old"});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    WriteFileAtomically(path_, {"more than four bytes"});
  } catch (const Error& error) {
    message = error.message();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(message, testing::HasSubstr("cannot write " + path_));
  EXPECT_EQ(Read(path_), "old");
  EXPECT_EQ(FileCount(), 1);
}

TEST_F(Files, AKillDuringAWriteLeavesTheOldFile) {
  WriteFileAtomically(path_, {"old"});
  const auto die_after_four_bytes = [&] {
    const rlimit small{4, 4};
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    setrlimit(RLIMIT_FSIZE, &small);
    WriteFileAtomically(path_, {"more than four bytes"});
  };
  EXPECT_EXIT(die_after_four_bytes(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Read(path_), "old");
}

TEST_F(Files, AWriteKeepsLinksAndPrivacy) {
  const std::string link = folder_ + "/link";
  fs::create_symlink("file", link);
  WriteFileAtomically(link, {"first"});
  const auto owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path_, owner_only);
  WriteFileAtomically(link, {"second"});
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(Read(path_), "second");
  EXPECT_EQ(fs::status(path_).permissions(), owner_only);
}

TEST_F(Files, PipesAreWrittenAndRead) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  WriteFileAtomically(Format("/dev/fd/{}", ends[1]), {"through ", "a pipe"});
  close(ends[1]);
  EXPECT_EQ(Read(Format("/dev/fd/{}", ends[0])), "through a pipe");
  close(ends[0]);
}

TEST_F(Files, ErrorsGiveTheCause) {
  EXPECT_THAT([&] { Read(path_); }, FailsWith("No such file"));
  EXPECT_THAT([&] { Read(folder_); }, FailsWith("it is a directory"));
  EXPECT_THAT([&] { WriteFileAtomically(path_ + "/below", {"x"}); }, FailsWith("No such file"));
  EXPECT_THAT([&] { WriteFileAtomically(folder_, {"x"}); }, FailsWith("Is a directory"));
  EXPECT_EQ(FileCount(), 0);
}

}  // namespace
}  // namespace tensorsan
