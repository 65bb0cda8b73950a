#include "serve/http_reader.h"

#include <boost/beast/http/basic_parser.hpp>

#include "formats/text.h"

namespace tensorsan::serve {
namespace {

namespace http = boost::beast::http;
using Code = boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr std::string_view kLastChunk = "0\r\n\r\n";

std::string_view View(Text text) { return {text.data(), text.size()}; }

HttpResponse RefusalOfHeader() {
  return Refusal(Status::kHeaderTooLarge,
                 Format("the header is larger than {}", FormatBytes(HttpReader::kMostHeaderBytes)));
}

}  // namespace

class HttpReader::Parser final : public http::basic_parser<true> {
 public:
  Parser(int64_t max_body, MemoryBudget& budget) : max_body_(max_body), budget_(budget) {
    request.claim = MemoryBudget::Claim(budget);
    header_limit(kMostHeaderBytes);
    body_limit(max_body);
  }

  HttpResponse Explain(const Code& code) const {
    if (code == http::error::header_limit) return RefusalOfHeader();
    if (code == http::error::body_limit) {
      return Refusal(Status::kTooLarge, Format("the body is larger than {}", FormatBytes(max_body_)),
                     "send fewer rows, or raise --max-body");
    }
    return Refusal(Status::kBadRequest, Format("the request is not valid HTTP/1.1: {}", code.message()));
  }

  HttpRequest request;
  std::optional<HttpResponse> refusal;
  size_t header_bytes = 0;
  bool owes_continue = false;

 private:
  void Refuse(HttpResponse response, Code& code) {
    refusal = std::move(response);
    code = http::error::bad_value;
  }

  void on_request_impl(http::verb, Text method, Text target, int version, Code&) override {
    request.method = View(method);
    request.target = View(target);
    knows_continue_ = version >= 11;
  }

  void on_field_impl(http::field field, Text name, Text value, Code& code) override {
    if (is_header_done()) return;  // A trailer.
    // Beast would take such a request to have no body, and read its body as the next request.
    if (field == http::field::transfer_encoding && Lowercase(View(value)) != "chunked") {
      Refuse(Refusal(Status::kNotImplemented,
                     Format("the transfer encoding {} is not supported", Quoted(View(value))),
                     "send the body plain or chunked"),
             code);
    }
    if (field == http::field::expect)
      owes_continue = knows_continue_ && Lowercase(View(value)) == "100-continue";
    request.fields.emplace_back(Lowercase(View(name)), View(value));
  }

  void on_header_impl(Code& code) override {
    if (!is_done() && budget_.exhausted()) Refuse(RefusalForMemory(), code);
  }

  void on_body_init_impl(const boost::optional<uint64_t>& length, Code&) override {
    if (length) request.body.reserve(*length);
  }

  // Only what has come counts, so that promising a large body takes nothing from other clients.
  size_t on_body_impl(Text part, Code& code) override {
    if (!request.claim.Resize(request.body.size() + part.size())) {
      Refuse(RefusalForMemory(), code);
      return 0;
    }
    request.body += View(part);
    return part.size();
  }

  size_t on_chunk_body_impl(uint64_t, Text part, Code& code) override { return on_body_impl(part, code); }
  void on_chunk_header_impl(uint64_t, Text, Code&) override {}
  void on_response_impl(int, Text, int, Code&) override {}
  void on_finish_impl(Code&) override {}

  int64_t max_body_;
  MemoryBudget& budget_;
  bool knows_continue_ = false;
};

HttpReader::HttpReader(int64_t max_body, MemoryBudget& budget) : max_body_(max_body), budget_(budget) {}
HttpReader::~HttpReader() = default;

HttpReader::Step HttpReader::Feed(std::string_view bytes) {
  if (!unparsed_.empty()) bytes = unparsed_.append(bytes);
  const Step step = Parse(bytes);
  unparsed_ = std::string(bytes);
  return step;
}

HttpReader::Step HttpReader::Parse(std::string_view& bytes) {
  if (parser_ == nullptr) {
    // Some clients send a line end after a body.
    bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    if (bytes.empty()) return Step::kNeedMore;
    parser_ = std::make_unique<Parser>(max_body_, budget_);
  }
  Parser& parser = *parser_;
  while (!bytes.empty() && !parser.is_done()) {
    const bool in_header = !parser.is_header_done();
    // So many bytes are still to come, and Beast asserts that it has them when it looks at the end again.
    if (!in_header && parser.chunked() && bytes.size() < kLastChunk.size() && bytes.starts_with("0\r\n"))
      break;
    Code code;
    const size_t used = parser.put(boost::asio::const_buffer(bytes.data(), bytes.size()), code);
    bytes.remove_prefix(used);
    const bool starved = code == http::error::need_more;
    if (code && !starved && !parser.refusal) parser.refusal = parser.Explain(code);

    // Beast bounds neither the sum of a header that comes in pieces, nor a chunk's own header.
    if (in_header) parser.header_bytes += used;
    const size_t held = (in_header ? parser.header_bytes : 0) + (starved ? bytes.size() : 0);
    if (held > kMostHeaderBytes) parser.refusal = RefusalOfHeader();
    if (parser.refusal) return Step::kRefusal;
    if (starved) break;
  }
  if (parser.is_done()) return Step::kRequest;
  return parser.is_header_done() && std::exchange(parser.owes_continue, false) ? Step::kContinue
                                                                               : Step::kNeedMore;
}

bool HttpReader::has_begun() const { return parser_ != nullptr || !unparsed_.empty(); }
bool HttpReader::keep_alive() const { return parser_->keep_alive(); }

HttpRequest HttpReader::TakeRequest() {
  HttpRequest request = std::move(parser_->request);
  parser_.reset();
  return request;
}

HttpResponse HttpReader::TakeRefusal() {
  HttpResponse refusal = std::move(*parser_->refusal);
  Discard();
  return refusal;
}

void HttpReader::Discard() {
  parser_.reset();
  unparsed_.clear();
}

}  // namespace tensorsan::serve
