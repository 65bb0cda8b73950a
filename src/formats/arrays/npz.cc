#include "formats/arrays/npz.h"

#include <zip.h>

#include <algorithm>
#include <cstring>

#include "formats/arrays/npy.h"
#include "formats/signature.h"

namespace tensorsan {
namespace {

[[noreturn]] void FailOnZip(std::string_view cause) {
  throw Error(ErrorKind::kInvalid, Format("the zip archive is cut short or damaged ({})", cause),
              "save it again with np.savez");
}

zip_t* OpenZip(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  FailOnZip(cause);
}

// Returns how many bytes there were.
size_t ReadUpTo(zip_file_t* member, void* target, size_t bytes) {
  // libzip passes the size on to zlib, as 32 bits.
  constexpr size_t kLargestRead = size_t{1} << 30;
  size_t done = 0;
  while (done < bytes) {
    const zip_int64_t count =
        zip_fread(member, static_cast<char*>(target) + done, std::min(bytes - done, kLargestRead));
    if (count < 0) FailOnZip(zip_file_strerror(member));
    if (count == 0) break;
    done += count;
  }
  return done;
}

}  // namespace

NpzArchive::NpzArchive(std::shared_ptr<const MappedFile> file)
    : file_(std::move(file)), archive_(OpenZip(file_->bytes()), zip_discard) {
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t i = 0; i < count; ++i) {
    const char* raw_name = zip_get_name(archive_.get(), i, 0);
    const std::string_view name = raw_name != nullptr ? raw_name : "";
    if (!name.ends_with(".npy")) continue;
    names_.emplace_back(name.substr(0, name.rfind('.')));
    members_.push_back(i);
  }
  if (names_.empty()) {
    throw Error(ErrorKind::kInvalid, Format("it is {}, and holds no arrays", Recognize(file_->bytes())->what),
                "save the inputs with np.savez, or as .csv");
  }
}

Tensor NpzArchive::Read(size_t position) const {
  zip_stat_t status;
  if (zip_stat_index(archive_.get(), members_[position], 0, &status) != 0)
    FailOnZip(zip_strerror(archive_.get()));
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive_.get(), members_[position], 0), zip_fclose);
  if (!member) FailOnZip(zip_strerror(archive_.get()));

  std::string start(std::min<uint64_t>(status.size, kMaxNpyHeaderBytes), '\0');
  start.resize(ReadUpTo(member.get(), start.data(), start.size()));
  const NpyHeader header = ParseNpyHeader(start, status.size);
  Tensor stored = Tensor::Uninitialized(header.element, header.shape);
  const size_t early = start.size() - header.data_offset;
  std::memcpy(stored.mutable_data(), start.data() + header.data_offset, early);
  const size_t late = ReadUpTo(member.get(), stored.mutable_data() + early, header.data_bytes - early);
  // The checksum is compared only by a read that meets the end.
  char extra = 0;
  if (early + late != header.data_bytes || ReadUpTo(member.get(), &extra, 1) != 0) {
    FailOnZip("a member has the wrong size");
  }
  return ArrangeNpyElements(header, std::move(stored));
}

}  // namespace tensorsan
