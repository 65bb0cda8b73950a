#include "serve/infer_response.h"

#include <algorithm>

#include "report/names.h"
#include "serve/json_writer.h"
#include "serve/tensor_data.h"

namespace tensorsan::serve {
namespace {

HttpResponse RefusalOfFault(const std::vector<Finding>& findings) {
  const auto stop = std::ranges::find_if(findings, [](const Finding& found) { return StopsRun(found.kind); });
  const Finding& fault = stop != findings.end() ? *stop : findings.front();
  return Refusal(Status::kBadRequest,
                 Format("{} at {} {}: {}", Name(fault.kind), Name(fault.origin.kind),
                        Quoted(fault.origin.name), fault.message),
                 fault.cause);
}

void AppendOutput(const WantedOutput& wanted, const Tensor& tensor, HttpResponse& response) {
  const std::string_view datatype = DatatypeOf(tensor.element());
  if (datatype.empty()) Fail(ErrorKind::kUnsupported, "the protocol cannot carry {}", tensor.element());
  response.body += Format(R"({{"name":{},"datatype":"{}","shape":[{}],)", JsonString(wanted.port->name),
                          datatype, Join(tensor.shape(), ","));
  if (wanted.binary) {
    response.body += Format(R"("parameters":{{"binary_data_size":{}}})",
                            response.tail.emplace_back(AsBinaryData(tensor)).byte_size());
  } else {
    response.body += R"("data":)";
    AppendJsonElements(tensor, response.body);
  }
  response.body += '}';
}

}  // namespace

HttpResponse InferResponse(std::string_view model, std::string_view version, const InferRequest& request,
                           const Outcome& outcome) {
  if (outcome.outputs.empty() && !outcome.findings.empty()) return RefusalOfFault(outcome.findings);
  HttpResponse response;
  std::string& json = response.body;
  json = Format(R"({{"model_name":{},"model_version":{},)", JsonString(model), JsonString(version));
  if (request.id) json += Format(R"("id":{},)", JsonString(*request.id));
  if (!outcome.findings.empty() && outcome.findings.front().severity == Severity::kError) {
    const Finding& error = outcome.findings.front();
    json += Format(R"("parameters":{{"finding_kind":"{}","finding_node":{},"finding_message":{}}},)",
                   Name(error.kind), JsonString(error.origin.name), JsonString(error.message));
  }
  json += R"("outputs":[)";
  for (const WantedOutput& wanted : request.outputs) {
    if (json.back() != '[') json += ',';
    try {
      AppendOutput(wanted, outcome.outputs[wanted.port->position], response);
    } catch (const Error& error) {
      throw error.Within(Format("output {}", Quoted(wanted.port->name)));
    }
  }
  json += "]}";
  if (!response.tail.empty()) {
    response.content_type = "application/octet-stream";
    response.fields = Format("Inference-Header-Content-Length: {}\r\n", json.size());
  }
  return response;
}

}  // namespace tensorsan::serve
