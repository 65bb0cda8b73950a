#include "devices/device_spec.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>

#include "base/byte_count.h"
#include "base/error.h"
#include "ir/text_syntax.h"
#include "runtime/cores.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostDevices = 256;
constexpr int kMostCores = 1 << 16;

std::string_view WithoutBlanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string_view> SplitAt(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(std::min(end + 1, text.size()))) {
    end = text.find(separator);
    parts.push_back(WithoutBlanks(text.substr(0, end)));
  }
  return parts;
}

// Numbers and ranges, such as "0-3,8".
std::optional<std::vector<int>> ParseRanges(std::string_view text, char separator) {
  std::set<int> numbers;
  for (const std::string_view range : SplitAt(text, separator)) {
    const std::vector<std::string_view> ends = SplitAt(range, '-');
    const std::optional<int> first = ParseNumber<int>(ends.front());
    const std::optional<int> last = ParseNumber<int>(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= kMostCores) return std::nullopt;
    for (int number = *first; number <= *last; ++number) numbers.insert(number);
  }
  return std::vector(numbers.begin(), numbers.end());
}

std::vector<int> RangesIn(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return ParseRanges(line, ',').value_or(std::vector<int>());
}

// Zero if the file does not say.
int64_t TotalMemoryIn(const fs::path& meminfo) {
  std::ifstream file(meminfo);
  int64_t kib = 0;
  for (std::string word; file >> word;) {
    if (word == "MemTotal:" && file >> kib) return kib * 1024;
  }
  return 0;
}

int64_t MemoryOf(const Hardware& hardware) {
  const int64_t bytes = TotalMemoryIn(hardware.root / "proc/meminfo");
  return bytes > 0 ? bytes : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

// A system that tells of no node has one.
std::vector<DeviceSpec> NumaDevices(const Hardware& hardware) {
  const fs::path folder = hardware.root / "sys/devices/system/node";
  std::vector<DeviceSpec> devices;
  int cores = 0;
  for (const int number : RangesIn(folder / "online")) {
    const fs::path node = folder / Format("node{}", number);
    DeviceSpec device{.budget = TotalMemoryIn(node / "meminfo")};
    std::ranges::set_intersection(RangesIn(node / "cpulist"), hardware.allowed,
                                  std::back_inserter(device.cores));
    cores += std::ssize(device.cores);
    if (!device.cores.empty()) devices.push_back(std::move(device));
  }
  if (devices.empty()) {
    devices.push_back({.cores = hardware.allowed});
    cores = std::ssize(hardware.allowed);
  }
  const int paid_for = std::min(cores, CoreQuota(hardware.root).value_or(cores));
  for (DeviceSpec& device : devices)
    device.threads = std::max<int>(1, std::ssize(device.cores) * paid_for / cores);
  return devices;
}

[[noreturn]] void Reject(std::string_view text, const std::string& cause) {
  throw Error(ErrorKind::kInvalid, Format("cannot make the devices {}: {}", Quoted(text), cause),
              "give 'numa', or each device's cores and perhaps its budget, as in '0-3:2G,4-5+8:1G'");
}

}  // namespace

Hardware Hardware::OfThisThread() {
  std::vector<cpu_set_t> mask(kMostCores / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0)
    Fail(ErrorKind::kUnsupported, "the system does not tell which cores this process may use");
  Hardware hardware;
  for (int core = 0; core < kMostCores; ++core) {
    if (CPU_ISSET_S(core, bytes, mask.data())) hardware.allowed.push_back(core);
  }
  return hardware;
}

std::vector<DeviceSpec> ParseDevices(std::string_view text, const Hardware& hardware) {
  const std::vector<std::string_view> entries = SplitAt(text, ',');
  if (entries.size() > kMostDevices) Reject(text, Format("the limit is {} devices", kMostDevices));
  std::vector<DeviceSpec> devices;
  for (const std::string_view entry : entries) {
    const size_t colon = entry.find(':');
    const std::string_view place = WithoutBlanks(entry.substr(0, colon));
    std::optional<int64_t> budget;
    if (colon != std::string_view::npos) {
      const std::string_view size = WithoutBlanks(entry.substr(colon + 1));
      budget = ParseByteCount(size);
      if (!budget) Reject(text, Format("{} is not a size such as 512M or 2G", Quoted(size)));
    }
    if (place == "numa") {
      if (entries.size() > 1) Reject(text, "'numa' makes all the devices, so it must stand alone");
      devices = NumaDevices(hardware);
      for (DeviceSpec& device : devices) device.budget = budget.value_or(device.budget);
      continue;
    }
    const std::optional<Cores> cores = ParseRanges(place, '+');
    if (!cores) Reject(text, Format("{} is not a set of cores", Quoted(place)));
    for (const int core : *cores) {
      if (!std::ranges::binary_search(hardware.allowed, core))
        Reject(text, Format("this process may not use core {}, only {}", core, Describe(hardware.allowed)));
    }
    devices.push_back({*cores, static_cast<int>(cores->size()), budget.value_or(0)});
  }
  const int64_t fair_share = MemoryOf(hardware) / std::ssize(devices);
  for (DeviceSpec& device : devices) {
    if (device.budget == 0) device.budget = fair_share;
  }
  return devices;
}

std::string Describe(const Cores& cores) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    ranges.push_back(first == last ? Format("{}", cores[first]) : Format("{}-{}", cores[first], cores[last]));
  }
  return Join(ranges, "+");
}

}  // namespace tensorsan
