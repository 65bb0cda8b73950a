#include "serve/routes.h"

#include <algorithm>

#include "formats/text.h"
#include "ir/text_syntax.h"
#include "serve/json_reader.h"
#include "serve/json_writer.h"
#include "serve/metadata.h"

namespace tensorsan::serve {
namespace {

constexpr size_t kMostIndexRequestBytes = 4096;

std::string Unescaped(std::string_view segment) {
  std::string text;
  for (size_t at = 0; at < segment.size(); ++at) {
    const bool is_escape = segment[at] == '%' && at + 2 < segment.size();
    const auto byte = is_escape ? ParseHexadecimal<uint8_t>(segment.substr(at + 1, 2)) : std::nullopt;
    text += byte ? static_cast<char>(*byte) : segment[at];
    if (byte) at += 2;
  }
  return text;
}

std::vector<std::string> SegmentsOf(std::string_view target) {
  std::vector<std::string> segments;
  for (const std::string_view segment : SplitAt(target.substr(0, target.find('?')), '/')) {
    if (!segment.empty()) segments.push_back(Unescaped(segment));
  }
  if (target.starts_with("http://") && segments.size() >= 2)
    segments.erase(segments.begin(), segments.begin() + 2);
  return segments;
}

HttpResponse WrongMethod(const HttpRequest& request, std::string_view allowed) {
  HttpResponse response = Refusal(Status::kMethodNotAllowed,
                                  Format("this route takes {}, not {}", allowed, Quoted(request.method)));
  response.fields = Format("Allow: {}\r\n", allowed);
  return response;
}

HttpResponse IfGet(const HttpRequest& request, HttpResponse response) {
  return request.method == "GET" || request.method == "HEAD" ? std::move(response)
                                                             : WrongMethod(request, "GET, HEAD");
}

HttpResponse NoRoute(const HttpRequest& request) {
  return Refusal(Status::kNotFound, Format("there is no route {}", Quoted(request.target)),
                 "inference is POST /v2/models/NAME/infer");
}

Status StatusIf(bool ready) { return ready ? Status::kOk : Status::kUnavailable; }

}  // namespace

void Routes::Handle(HttpRequest request, const Reply& reply) const {
  std::optional<HttpResponse> response;
  try {
    response = Route(request, reply);
  } catch (const std::exception&) {
    response = RefusalOfException();
  }
  if (response) reply(std::move(*response));
}

void Routes::NoteDraining() {
  draining_ = true;
  services_.log.Note("draining: the requests under way will be answered");
  for (const CatalogEntry& entry : catalog_) {
    if (entry.served != nullptr) entry.served->queue().EndDelays();
  }
}

std::optional<HttpResponse> Routes::Route(HttpRequest& request, const Reply& reply) const {
  const std::vector<std::string> path = SegmentsOf(request.target);
  const auto begins = [&](std::initializer_list<std::string_view> words) {
    return path.size() >= words.size() && std::equal(words.begin(), words.end(), path.begin());
  };
  const auto is = [&](std::initializer_list<std::string_view> words) {
    return path.size() == words.size() && begins(words);
  };

  if (begins({"v2", "models"}) && path.size() > 2) return RouteModel(Path(path).subspan(2), request, reply);
  if (is({"v2", "health", "live"})) return IfGet(request, {.body = R"({"live":true})"});
  if (is({"v2", "health", "ready"})) {
    const bool ready = !draining_ && std::ranges::all_of(catalog_, [](const CatalogEntry& entry) {
      return entry.served != nullptr;
    });
    return IfGet(request, {StatusIf(ready), Format(R"({{"ready":{}}})", ready)});
  }
  if (is({"v2"})) {
    return IfGet(
        request,
        {.body = Format(
             R"({{"name":"tensorsan","version":{},"extensions":["binary_tensor_data","model_configuration"]}})",
             JsonString(version_))});
  }
  if (is({"metrics"})) return IfGet(request, Scrape());
  if (is({"v2", "repository", "index"}))
    return request.method == "POST" ? Index(request.body) : WrongMethod(request, "POST");
  if (begins({"v2", "repository", "models"}))
    return Refusal(Status::kNotImplemented, "loading and unloading models is not supported",
                   "change the folder, and restart the server");
  if (begins({"v2", "systemsharedmemory"}) || begins({"v2", "cudasharedmemory"}))
    return Refusal(Status::kNotImplemented, "shared memory is not supported", "put the tensors in the body");
  return NoRoute(request);
}

std::optional<HttpResponse> Routes::RouteModel(Path path, HttpRequest& request, const Reply& reply) const {
  const std::string& name = path[0];
  const std::string* version = path.size() >= 3 && path[1] == "versions" ? &path[2] : nullptr;
  const Path rest = path.subspan(version != nullptr ? 3 : 1);
  const std::string_view action = rest.empty() ? std::string_view() : rest[0];
  const CatalogEntry* entry = Find(name, version);
  if (action == "stats" || (entry == nullptr && name == "stats"))
    return Refusal(Status::kNotImplemented, "the statistics extension is not supported", "see /metrics");
  if (rest.size() > 1 || !(rest.empty() || action == "infer" || action == "ready" || action == "config"))
    return NoRoute(request);
  if (entry == nullptr) {
    return Refusal(Status::kNotFound,
                   Find(name, nullptr) == nullptr
                       ? Format("there is no model {}", Quoted(name))
                       : Format("model {} has no version {} in service", Quoted(name), Quoted(*version)),
                   "POST /v2/repository/index lists them");
  }
  if (action == "ready") {
    const bool ready = !draining_ && entry->served != nullptr;
    return IfGet(request, {StatusIf(ready), Format(R"({{"name":{},"ready":{}}})", JsonString(name), ready)});
  }
  if (const std::optional<Error>& failure = entry->source.failure)
    return Refusal(Status::kUnavailable,
                   Format("model {} failed to load: {}", Quoted(name), failure->message()), failure->help());
  if (action != "infer")
    return IfGet(request, {.body = rest.empty() ? MetadataAsJson(*entry, catalog_) : ConfigAsJson(*entry)});
  if (request.method != "POST") return WrongMethod(request, "POST");
  entry->served->Infer(std::move(request), reply);
  return std::nullopt;
}

// With no version, the highest that is loaded.
const CatalogEntry* Routes::Find(std::string_view name, const std::string* version) const {
  const CatalogEntry* found = nullptr;
  for (const CatalogEntry& entry : catalog_) {
    if (entry.source.name != name || (version != nullptr && *version != std::to_string(entry.source.version)))
      continue;
    if (found == nullptr || found->served == nullptr || entry.served != nullptr) found = &entry;
  }
  return found;
}

HttpResponse Routes::Index(std::string_view body) const {
  Require(body.size() <= kMostIndexRequestBytes, "the body is too large for this route");
  bool only_ready = false;
  if (JsonReader json(body); !Trim(body).empty()) {
    json.Object("the request", [&](const std::string& key) {
      if (key != "ready") return json.Skip();
      only_ready = json.Boolean("'ready'");
    });
    json.End();
  }
  return {.body = IndexAsJson(catalog_, only_ready)};
}

HttpResponse Routes::Scrape() const {
  Metrics& metrics = services_.metrics;
  metrics.Set(Metric::kBytesInFlight, {}, static_cast<double>(services_.budget.used()));
  for (const auto& [source, served] : catalog_) {
    if (served != nullptr)
      metrics.Set(Metric::kQueueLength, served->labels(), static_cast<double>(served->queue().size()));
  }
  return {.body = metrics.AsText(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace tensorsan::serve
