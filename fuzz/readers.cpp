#include "readers.hpp"

#include "io/pt2/pt2.hpp"
#include "io/pt2/sympy.hpp"
#include "round_trip.hpp"

#include "weft/detail/ir/size_parser.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/safetensors.hpp"
#include "weft/ir/dot.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/ir/parse.hpp"
#include "weft/ir/verify.hpp"
#include "weft/optimize.hpp"

namespace weft::fuzz {
namespace {

using detail::Json;

constexpr std::size_t max_payload = 1 << 16;

const Context& shared_context() {
  static const std::unique_ptr<Context> context = standard_context();
  return *context;
}

Bytes payload_of(std::size_t size) { return Bytes::own(std::string(size, '\1')); }

/// Whether the graph is small enough to work on. A valid model may need more time or memory than a fuzzer has.
bool is_small(const Graph& graph) {
  const auto is_tiny = [](Value value) {
    const TensorMeta* meta = value.type().tensor();
    if (!meta) return true;
    double elements = 1;
    for (const Size size : meta->sizes) elements *= std::max(pass_helpers::estimated(size), 1.0);
    return elements <= 4096 && (!meta->layout || pass_helpers::estimated(detail::storage_end(*meta)) <= 4096);
  };
  bool small = std::ranges::all_of(graph.inputs(), is_tiny);
  detail::for_each_nested_node(graph, [&](Node node) {
    small = small && node.result_count() <= 64 && std::ranges::all_of(node.results(), is_tiny);
    for (const Arg& arg : node.args()) {
      if (node.op().family == OpFamily::window)
        arg.for_each_leaf([&](const Arg& leaf) { small &= leaf.number().value_or(0) < 64; });
    }
  });
  return small;
}

/// Does what a user might do next with a graph that was read.
Status exercise(Graph graph, std::size_t choice) {
  WEFT_TRY(verify(graph));
  if (const Result<Graph> again = read_again(graph); !again) return again.error().at("its own text does not parse");
  if (to_dot(graph).empty()) return invalid("there is no drawing");
  static_cast<void>(detail::at_place("writing", [&] { return detail::pt2::write_files(graph); }));
  if (!is_small(graph)) return {};

  WEFT_ASSIGN(const auto target, standard_target(choice % 2 == 0 ? "cpu" : "torch-cpu"));
  WEFT_TRY(optimize(graph, {{static_cast<Mode>(choice % 3)}, target}));
  WEFT_TRY(verify(graph));
  Result<Executor> executor = Executor::create(graph, {choice % 5 == 0 ? Kernels::reference : Kernels::tuned});
  if (const Result<std::vector<Tensor>> inputs = random_inputs(graph); executor && inputs)
    static_cast<void>(executor->run(*inputs));
  return {};
}

/// Returns an archive as one JSON object, which has the contents of each JSON file and the size of every other file.
std::optional<Json> unpacked(std::string_view input) {
  if (!input.starts_with("PK")) {
    Result<Json> json = detail::parse_json(input);
    return json && json->is_object() ? std::optional(*std::move(json)) : std::nullopt;
  }
  const Result<detail::pt2::Files> files = detail::pt2::open_archive({input.data(), input.size()});
  if (!files) return std::nullopt;
  Json json = Json::object();
  for (const auto& [name, data] : *files) {
    const Result<Json> content = detail::parse_json(data.text());
    json[name] = name.ends_with(".json") && content ? *content : Json(data.size());
  }
  return json;
}

void collect(Json& json, const std::string& key, std::vector<std::pair<std::string, Json*>>& places) {
  places.emplace_back(key, &json);
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end(); ++item)
    collect(*item, json.is_object() ? item.key() : key + "[]", places);
}

}  // namespace

Status text(std::string_view input) {
  const auto source = [](const std::string& /*key*/, const TensorMeta* meta) -> Result<Bytes> {
    const std::size_t size = meta ? storage_bytes(*meta) : 1;
    return size <= max_payload ? Result<Bytes>(payload_of(size)) : invalid("too large");
  };
  Result<Graph> graph = parse(shared_context(), input, source);
  return graph ? exercise(*std::move(graph), input.size()) : Status();
}

Status sizes(std::string_view input) {
  SymbolTable symbols;
  symbols.declare({"a", {2, 64}, 4});
  symbols.declare({"b", {-3, 5}, -2});
  symbols.declare({"c", {}, 7});
  const Json program = {{"range_constraints", Json::object()},
                        {"graph_module", {{"graph", {{"tensor_values", Json::object()}}}}}};
  detail::Scanner in(input);
  const Size own = detail::parse_size(in, symbols);
  const Size foreign = detail::pt2::SympyReader(program, symbols).read({{"as_expr", {{"expr_str", input}}}});
  for (const Size size : {in.ok() ? own : 0, foreign}) {
    const std::string printed = to_string(size);
    detail::Scanner again(printed);
    if (const Size read = detail::parse_size(again, symbols); again.ok() && read != size)
      return invalid("{} is read back as {}", printed, to_string(read));
    const std::optional<std::int64_t> value = size.hint();
    if (value && (*value < size.range().min || *value > size.range().max))
      return invalid("{} is {}, outside its range", printed, *value);
  }
  return {};
}

Status pt2(std::string_view input) {
  const auto read = [&]() -> Result<Graph> {
    const std::optional<Json> json = input.starts_with("PK") ? std::nullopt : unpacked(input);
    if (!json) return read_pt2(shared_context(), {input.data(), input.size()});
    detail::pt2::Files files;
    for (const auto& [name, content] : detail::object_of(*json)) {
      files[name] = content.is_number_unsigned() ? payload_of(content.get<std::size_t>() % max_payload)
                                                 : Bytes::own(detail::dump_json(content));
    }
    return detail::pt2::read_files(shared_context(), files);
  };
  Result<Graph> graph = read();
  return graph ? exercise(*std::move(graph), input.size()) : Status();
}

Status onnx(std::string_view input) {
  Result<Graph> graph = read_onnx(shared_context(), {input.data(), input.size()});
  if (!graph) return {};
  WEFT_TRY(exercise(*graph, input.size()));
  const auto write_and_read = [&]() -> Status {
    WEFT_ASSIGN(const std::string written, write_onnx(*graph));
    const Result<Graph> again = read_onnx(shared_context(), {written.data(), written.size()});
    return again ? Status() : again.error().at("what was written is not read");
  };
  WEFT_TRY(write_and_read());
  if (!is_small(*graph)) return {};
  WEFT_ASSIGN(const auto target, standard_target("onnxruntime"));
  WEFT_TRY(optimize(*graph, {{Mode::frozen}, target}));
  return write_and_read();
}

Status safetensors(std::string_view input) {
  const Result<StoredTensors> tensors = read_safetensors({input.data(), input.size()});
  if (!tensors) return {};
  for (const auto& [name, stored] : *tensors) {
    WEFT_ASSIGN(
        const Tensor tensor,
        Tensor::copy_of(contiguous_tensor(stored.dtype, {stored.sizes.begin(), stored.sizes.end()}), stored.data));
    WEFT_TRY(tensor.clone());
  }
  return {};
}

std::optional<std::string> mutated_archive(std::string_view input, Dice& dice) {
  std::optional<Json> json = unpacked(input);
  if (!json) return std::nullopt;
  std::vector<std::pair<std::string, Json*>> places;
  collect(*json, "", places);
  const auto [key, place] = dice.pick(places);
  std::vector<Json*> alike;
  for (const auto& [other_key, other] : places) {
    if (other_key == key) alike.push_back(other);
  }
  const std::int64_t how = dice.below(10);
  if (how < 3 && place->is_number()) {
    *place = dice.pick<std::int64_t>(
        {0, 1, -1, 2, 3, 4, 5, 7, 13, 65, 1 << 20, std::int64_t{1} << 32, std::int64_t{1} << 62, INT64_MAX, INT64_MIN});
  } else if (how < 3 && place->is_structured() && !place->empty()) {
    place->erase(std::next(place->begin(), dice.below(place->size())));
  } else if (how == 3 && place->is_array() && !place->empty()) {
    place->push_back(Json(dice.pick(*place)));
  } else if (how < 6 && key == "target") {
    *place = detail::pt2::target_of(std::string(dice.pick(shared_context().op_names())));
  } else {
    *place = Json(how < 9 ? *dice.pick(alike) : *dice.pick(places).second);
  }
  return detail::dump_json(*json);
}

}  // namespace weft::fuzz
