#include "formats/stablehlo/parser.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "base/limits.h"
#include "formats/stablehlo/attributes.h"
#include "formats/stablehlo/locations.h"

namespace tensorsan::stablehlo {
namespace {

using Types = std::vector<Type>;

// "%3:2" names two results.
struct Naming {
  std::string_view name;
  size_t count = 1;
};

struct Argument {
  std::string_view name;
  Type type;
  size_t location = 0;
};

using Arguments = std::vector<Argument>;

class Parser {
 public:
  explicit Parser(std::string_view text) : scanner_(text, text), module_{.text = text} {}

  Module Parse() && {
    while (!scanner_.AtEnd()) ParseDeclaration(0);
    module_.locations.emplace_back();
    for (const std::string_view text : locations_) {
      Scanner inside(module_.text, text);
      module_.locations.push_back(location_reader_.Read(inside));
    }
    return std::move(module_);
  }

 private:
  struct Named {
    Slot first;
    size_t count;
  };

  template <typename... Args>
  [[noreturn]] void FailAt(const char* position, fmt::format_string<Args...> pattern, Args&&... args) const {
    Fail(ErrorKind::kInvalid, "line {}: {}", LineOf(module_.text, position),
         Format(pattern, std::forward<Args>(args)...));
  }

  void ParseDeclaration(int depth) {
    scanner_.CheckNesting(depth);
    if (scanner_.Peek() == '#' || scanner_.Peek() == '!') return ParseAlias();
    const bool is_generic = scanner_.Peek() == '"';
    if (scanner_.Sees("{-#")) {
      scanner_.Bracketed();
    } else if (scanner_.TakeWord("module") || scanner_.Take("\"builtin.module\"")) {
      ParseModuleBody(is_generic, depth);
    } else if (scanner_.TakeWord("func.func") || scanner_.Take("\"func.func\"")) {
      ParseFunction(is_generic);
    } else if (scanner_.TakeWord("sdy.mesh")) {
      scanner_.Name('@');
      scanner_.Need("=");
      scanner_.Bracketed();
      if (scanner_.Peek() == '{') scanner_.Bracketed();
    } else if (scanner_.Take("\"sdy.mesh\"")) {
      Attr ignored;
      ParseGenericHead(ignored);
      ParseGenericTail(ignored);
    } else {
      scanner_.Expected("a module or a function");
    }
    ParseLocation();
  }

  void ParseAlias() {
    const std::string_view alias = scanner_.Name(scanner_.Peek());
    scanner_.Need("=");
    if (scanner_.TakeWord("loc")) {
      location_reader_.Define(alias, Scanner(module_.text, scanner_.Bracketed()));
    } else {
      ParseAttribute(scanner_, true);
    }
  }

  void ParseModuleBody(bool is_generic, int depth) {
    Attr attributes;
    if (is_generic) {
      ParseGenericHead(attributes);
      scanner_.Need("(");
    } else {
      if (scanner_.Peek() == '@') module_.name = scanner_.Name('@');
      if (scanner_.TakeWord("attributes")) ParseDictionary(scanner_, attributes);
    }
    scanner_.Need("{");
    while (!scanner_.Take("}")) ParseDeclaration(depth + 1);
    if (!is_generic) return;
    scanner_.Need(")");
    ParseGenericTail(attributes);
    if (const Attr* name = attributes.Find({"sym_name"})) module_.name = name->text;
  }

  void ParseFunction(bool is_generic) {
    const char* position = scanner_.Position();
    function_ = {};
    if (is_generic) {
      ParseGenericFunction(position);
    } else {
      ParsePrettyFunction();
    }
    const std::string_view name = function_.name;
    if (!module_.functions.emplace(name, std::move(function_)).second)
      FailAt(position, "the function {} is defined twice", Quoted(name));
  }

  void ParseGenericFunction(const char* position) {
    Attr attributes;
    ParseGenericHead(attributes);
    scanner_.Need("(");
    function_.body = ParseRegion({}, 0);
    scanner_.Need(")");
    ParseGenericTail(attributes);
    const Attr* name = attributes.Find({"sym_name"});
    const Attr* type = attributes.Find({"function_type"});
    const Attr* visibility = attributes.Find({"sym_visibility"});
    if (name == nullptr || type == nullptr) FailAt(position, "a function lacks its name or its type");
    function_.name = name->text;
    function_.results = type->types;
    function_.is_public = visibility == nullptr || visibility->text == "public";
    if (const Attr* results = attributes.Find({"res_attrs"})) function_.result_attributes = results->items;
  }

  void ParsePrettyFunction() {
    function_.is_public = scanner_.Peek() == '@' || scanner_.Word() == "public";
    function_.name = scanner_.Name('@');
    const Arguments arguments = ParseArguments();
    if (scanner_.Take("->")) {
      const bool is_list = scanner_.Take("(");
      if (!is_list) function_.results.push_back(ParseType(scanner_));
      for (; is_list && !scanner_.Take(")"); scanner_.Take(",")) {
        function_.results.push_back(ParseType(scanner_));
        Attr& attributes = function_.result_attributes.emplace_back();
        if (scanner_.Peek() == '{') ParseDictionary(scanner_, attributes);
      }
    }
    if (scanner_.TakeWord("attributes")) scanner_.Bracketed();
    function_.body = ParseRegion(arguments, 0);
  }

  Arguments ParseArguments() {
    Arguments arguments;
    for (scanner_.Need("("); !scanner_.Take(")"); scanner_.Take(",")) {
      Argument& argument = arguments.emplace_back(Argument{scanner_.Name('%')});
      scanner_.Need(":");
      argument.type = ParseType(scanner_);
      if (scanner_.Peek() == '{') scanner_.Bracketed();
      argument.location = ParseLocation();
    }
    return arguments;
  }

  // Aliases may follow their uses, so locations are read last.
  size_t ParseLocation() {
    if (!scanner_.TakeWord("loc")) return 0;
    locations_.push_back(scanner_.Bracketed());
    return locations_.size();
  }

  void Define(const Naming& naming, Slot first) {
    if (!names_.emplace(naming.name, Named{first, naming.count}).second)
      FailAt(std::to_address(naming.name.begin()), "the value {} is defined twice",
             Quoted(Format("%{}", naming.name)));
    defined_.push_back(naming.name);
  }

  Slot ParseUse() {
    const std::string_view name = scanner_.Name('%');
    const size_t index = scanner_.Take("#") ? scanner_.Integer() : 0;
    const auto found = names_.find(name);
    if (found == names_.end() || index >= found->second.count)
      FailAt(std::to_address(name.begin()), "the value {} is not defined", Quoted(Format("%{}", name)));
    return found->second.first + index;
  }

  Block ParseRegion(Arguments arguments, int depth) {
    scanner_.CheckNesting(depth);
    const size_t outer_names = defined_.size();
    scanner_.Need("{");
    if (scanner_.Peek() == '^') {
      scanner_.Name('^');
      if (scanner_.Peek() == '(') arguments = ParseArguments();
      scanner_.Need(":");
    }
    Block block;
    for (const Argument& argument : arguments) {
      block.arguments.push_back(function_.types.size());
      Define({argument.name}, function_.types.size());
      function_.types.push_back(argument.type);
      if (depth == 0) function_.argument_locations.push_back(argument.location);
    }
    for (;;) {
      if (scanner_.Peek() == '}') scanner_.Expected("a return");
      Operation op = ParseOperation(depth);
      if (op.name.ends_with(".return")) {
        block.returned = std::move(op.operands);
        break;
      }
      block.operations.push_back(std::move(op));
    }
    scanner_.Need("}");
    for (; defined_.size() > outer_names; defined_.pop_back()) names_.erase(defined_.back());
    return block;
  }

  Operation ParseOperation(int depth) {
    Operation op{.position = scanner_.Position()};
    std::vector<Naming> namings;
    for (; scanner_.Peek() == '%'; scanner_.Take(",")) {
      Naming& naming = namings.emplace_back(Naming{scanner_.Name('%')});
      if (scanner_.Take(":")) naming.count = std::clamp<int64_t>(scanner_.Integer(), 0, kMaxNodes);
      op.result_count += naming.count;
    }
    if (!namings.empty()) {
      op.label = {op.position, namings[0].name.size() + 1};
      scanner_.Need("=");
    }
    if (scanner_.Peek() != '"' && scanner_.PeekWord().empty()) scanner_.Expected("an operation");
    const Types results = scanner_.Peek() == '"' ? ParseGeneric(op, depth) : ParsePretty(op, depth);
    op.location = ParseLocation();
    if (results.size() != op.result_count) {
      FailAt(op.position, "{} names {}, but has types for {}", Quoted(op.name),
             Counted(static_cast<int64_t>(op.result_count), "result"), results.size());
    }
    Slot next = op.first_result = function_.types.size();
    for (const Naming& naming : namings) Define(naming, std::exchange(next, next + naming.count));
    function_.types.insert(function_.types.end(), results.begin(), results.end());
    return op;
  }

  std::vector<Slot> ParseGenericHead(Attr& attributes) {
    std::vector<Slot> operands;
    for (scanner_.Need("("); !scanner_.Take(")"); scanner_.Take(",")) operands.push_back(ParseUse());
    if (scanner_.Take("<")) {
      ParseDictionary(scanner_, attributes);
      scanner_.Need(">");
    }
    return operands;
  }

  Types ParseGenericTail(Attr& attributes) {
    if (scanner_.Peek() == '{') ParseDictionary(scanner_, attributes);
    scanner_.Need(":");
    ParseResultTypes(scanner_);
    scanner_.Need("->");
    return ParseResultTypes(scanner_);
  }

  Types ParseGeneric(Operation& op, int depth) {
    op.name = scanner_.String();
    op.operands = ParseGenericHead(op.attributes);
    if (scanner_.Take("(")) {
      for (; !scanner_.Take(")"); scanner_.Take(",")) op.regions.push_back(ParseRegion({}, depth + 1));
    }
    return ParseGenericTail(op.attributes);
  }

  Types ParsePretty(Operation& op, int depth) {
    op.name = scanner_.Word();
    if (op.name == "call") op.name = "func.call";
    if (op.name == "return") op.name = "func.return";
    if (op.name == "stablehlo.while") return ParseWhile(op, depth);
    if (op.name == "stablehlo.reduce") return ParseReduce(op, depth);
    if (op.name == "sdy.manual_computation" || op.name == "sdy.named_computation") {
      throw Error(ErrorKind::kUnsupported,
                  Format("line {}: {} is not supported", LineOf(module_.text, op.position), op.name),
                  "export the function for one device, without shard_map");
    }
    if (op.name.ends_with(".return") && scanner_.Peek() != '%') return {};
    if (op.name.ends_with(".constant")) {
      if (scanner_.Peek() == '{') scanner_.Bracketed();
      Attr& value = op.attributes.items.emplace_back(ParseAttribute(scanner_, true));
      value.key = "value";
      return value.types;
    }
    while (!scanner_.Take(":")) ParsePrettyPart(op);
    return ParsePrettyTypes(op.result_count);
  }

  // Pretty forms are all made of these, in some order.
  void ParsePrettyPart(Operation& op) {
    if (scanner_.Take(",") || scanner_.Take("(") || scanner_.Take(")")) return;
    if (scanner_.Peek() == '%') return op.operands.push_back(ParseUse());
    if (scanner_.Peek() == '{') return ParseDictionary(scanner_, op.attributes);
    if (scanner_.Peek() == '[' && op.name == "stablehlo.slice") return ParseRanges(op);
    Attr attr = ParseAttribute(scanner_, false);
    if (attr.kind == Attr::Kind::kSymbol) attr.key = "callee";
    if (attr.kind == Attr::Kind::kString) attr.key = "name";
    if (attr.kind == Attr::Kind::kWord && scanner_.Take("=")) {
      const std::string_view key = attr.text;
      attr = ParseAttribute(scanner_, false);
      attr.key = key;
    }
    op.attributes.items.push_back(std::move(attr));
  }

  // Without an arrow, the list ends in the types of the results.
  Types ParsePrettyTypes(size_t result_count) {
    Types types = ParseResultTypes(scanner_);
    while (scanner_.Take(",")) types.push_back(ParseType(scanner_));
    if (scanner_.Take("->")) return ParseResultTypes(scanner_);
    types.erase(types.begin(), types.end() - static_cast<int64_t>(std::min(types.size(), result_count)));
    return types;
  }

  // [0:4, 1:5:2].
  void ParseRanges(Operation& op) {
    Attr starts{Attr::Kind::kGroup, "start_indices"};
    Attr limits{Attr::Kind::kGroup, "limit_indices"};
    Attr strides{Attr::Kind::kGroup, "strides"};
    for (scanner_.Need("["); !scanner_.Take("]"); scanner_.Take(",")) {
      starts.items.push_back({Attr::Kind::kNumber, {}, scanner_.Number()});
      scanner_.Need(":");
      limits.items.push_back({Attr::Kind::kNumber, {}, scanner_.Number()});
      strides.items.push_back({Attr::Kind::kNumber, {}, scanner_.Take(":") ? scanner_.Number() : "1"});
    }
    op.attributes.items.insert(op.attributes.items.end(), {starts, limits, strides});
  }

  // (%i = %a, ...) : types cond {...} do {...}.
  Types ParseWhile(Operation& op, int depth) {
    Arguments arguments;
    for (scanner_.Need("("); !scanner_.Take(")"); scanner_.Take(",")) {
      arguments.push_back({scanner_.Name('%')});
      scanner_.Need("=");
      op.operands.push_back(ParseUse());
    }
    Types types;
    for (Argument& argument : arguments) {
      scanner_.Need(types.empty() ? ":" : ",");
      types.push_back(argument.type = ParseType(scanner_));
    }
    if (scanner_.TakeWord("attributes")) scanner_.Bracketed();
    for (const std::string_view word : {"cond", "do"}) {
      scanner_.Need(word);
      op.regions.push_back(ParseRegion(arguments, depth + 1));
    }
    return types;
  }

  // (%x init: %a), ... then either `applies OP`, or after the types `reducer(%a, %b) ... {...}`.
  Types ParseReduce(Operation& op, int depth) {
    std::vector<Slot> initial;
    do {
      scanner_.Need("(");
      op.operands.push_back(ParseUse());
      scanner_.Need("init");
      scanner_.Need(":");
      initial.push_back(ParseUse());
      scanner_.Need(")");
    } while (scanner_.Take(","));
    op.operands.insert(op.operands.end(), initial.begin(), initial.end());
    const std::string_view applied = scanner_.TakeWord("applies") ? scanner_.Word() : "";
    while (!scanner_.Take(":")) ParsePrettyPart(op);
    Types results = ParsePrettyTypes(op.result_count);
    if (!applied.empty()) {
      const Slot first = function_.types.size();
      const Type scalar = function_.types[initial[0]];
      function_.types.resize(first + 3, scalar);
      const Operation step{applied, op.label, op.position, {first, first + 1}, first + 2, 1};
      op.regions.push_back({{first, first + 1}, {step}, {first + 2}});
      return results;
    }
    scanner_.Need("reducer");
    Arguments arguments(2 * initial.size());
    for (size_t i = 0; i < initial.size(); ++i) {
      const Arguments pair = ParseArguments();
      if (pair.size() != 2) FailAt(op.position, "a reducer's arguments come in pairs");
      arguments[i] = pair[0];
      arguments[initial.size() + i] = pair[1];
    }
    op.regions.push_back(ParseRegion(arguments, depth + 1));
    return results;
  }

  Scanner scanner_;
  Module module_;
  LocationReader location_reader_;
  std::vector<std::string_view> locations_;
  Function function_;
  std::unordered_map<std::string_view, Named> names_;
  std::vector<std::string_view> defined_;  // In order, so that a region's names can end with it.
};

}  // namespace

Module ParseModule(std::string_view text) { return Parser(text).Parse(); }

}  // namespace tensorsan::stablehlo
