// How an archive encodes ops, dtypes and devices, and which effects an unknown op's name and arguments imply.
#include "io/pt2/pt2.hpp"

#include "weft/detail/support/scanner.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

constexpr std::string_view ops_prefix = "torch.ops.", python_prefix = "python.", default_overload = ".default";

constexpr std::pair<std::int64_t, DType> dtype_codes[] = {
    {1, DType::u8},          {2, DType::i8},          {3, DType::i16},        {4, DType::i32},
    {5, DType::i64},         {6, DType::f16},         {7, DType::f32},        {8, DType::f64},
    {9, DType::c32},         {10, DType::c64},        {11, DType::c128},      {12, DType::boolean},
    {13, DType::bf16},       {28, DType::u16},        {29, DType::f8e4m3fn},  {30, DType::f8e5m2},
    {31, DType::f8e4m3fnuz}, {32, DType::f8e5m2fnuz}, {33, DType::f8e8m0fnu}, {34, DType::u32},
    {35, DType::u64}};

// The next two lists hold parts of the names of ATen and prims ops that write a positional operand, although their
// names have no trailing underscore.

/// Ops whose schemas declare the write.
constexpr std::string_view declared_writers[] = {
    "_amp_", "_helper",       "_inplace",    "_fused_ada", "_fused_sgd", "fused_moving_avg", "fbgemm_linear_fp16",
    "rrelu", "record_stream", "retain_grad", "set_data",   "copy_to",    "resize",           "_batch_norm_with_update"};
/// Ops whose schemas may not declare the write, and which can therefore appear in a functional archive too.
constexpr std::string_view undeclared_writers[] = {"batch_norm", "instance_norm", "_copy_from", "_propagate_xla_data"};

bool mentions_any(std::string_view name, std::span<const std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

/// Whether the name marks an in-place op by a trailing underscore. The names of Python's operators all end in two
/// underscores, and only operators like `__iadd__` are in-place.
bool has_in_place_name(std::string_view base) {
  return base.starts_with("__") && base.ends_with("__") ? base.starts_with("__i") && base != "__invert__"
                                                        : base.ends_with('_');
}

/// Common ATen ops that weft only carries, and whose results are always new tensors. A schema does not show this,
/// because many ops return their operand when there is nothing to do.
constexpr std::string_view ops_with_fresh_results =
    " _adaptive_avg_pool2d _unsafe_index argmax argmin argsort atan2 avg_pool2d bitwise_xor constant_pad_nd empty "
    "empty_like empty_permuted empty_strided eye flip floor_divide fmod index index_fill index_select isinf isnan "
    "linalg_vector_norm linspace logical_and logical_or logsumexp native_group_norm new_empty new_empty_strided "
    "nonzero one_hot prod rand rand_like randint randn randn_like remainder repeat repeat_interleave rms_norm roll "
    "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu scatter_reduce searchsorted sort std "
    "topk tril triu var var_mean ";

/// Whether this is an `auto_functionalized` call that writes only copies of its operands. Certain arguments override
/// that default.
bool is_functionalized_call(std::string_view op_name, const CallArgs& args) {
  const auto is_directive = [](const CallArg& arg) {
    return arg.name.starts_with("_only_clone") || arg.name == "_op_schema";
  };
  return (op_name == "higher_order.auto_functionalized" || op_name == "higher_order.auto_functionalized_v2") &&
         std::ranges::none_of(args, is_directive);
}

}  // namespace

std::string op_name(std::string_view target) {
  if (!target.starts_with(ops_prefix)) return std::string(python_prefix) += target;
  target.remove_prefix(ops_prefix.size());
  if (target.ends_with(default_overload)) target.remove_suffix(default_overload.size());
  return std::string(target);
}

std::string target_of(const std::string& op_name) {
  if (op_name.starts_with(python_prefix)) return op_name.substr(python_prefix.size());
  const bool is_default = std::ranges::count(op_name, '.') == 1 && !op_name.starts_with("higher_order.");
  return fmt::format("{}{}{}", ops_prefix, op_name, is_default ? default_overload : "");
}

UnknownEffects assumed_effects(std::string_view op_name, const CallArgs& args, std::string_view kinds,
                               bool is_functional) {
  bool has_storage = false, has_output_argument = false, has_number = false;
  for (std::size_t i = 0; i < args.size(); ++i) {
    args[i].value.for_each_leaf([&](const Arg& leaf) {
      if (!leaf.get<Value>()) return;
      const bool storage = leaf.get<Value>()->type().has_storage();
      (storage ? has_storage : has_number) = true;
      // Output arguments have many different names, but are always passed by keyword.
      has_output_argument |= storage && (kinds[i] == '2' || args[i].name.starts_with("out"));
    });
  }
  const auto in = [&](std::string_view space) { return op_name.starts_with(space); };
  if ((in("python._operator.") || in("python.math.") || in("python.torch.sym_")) && has_number && !has_storage) {
    return {.writes = false, .aliases = false, .ordered = false};
  }
  if (is_functionalized_call(op_name, args)) return {.writes = false, .aliases = false};
  if (!in("aten.") && !in("prims.")) return {.writes = !is_functional || in("higher_order.") || in("python.")};
  const std::string_view rest = op_name.substr(op_name.find('.') + 1), base = rest.substr(0, rest.find('.'));
  const bool may_be_declared = has_in_place_name(base) || has_output_argument ||
                               (rest.ends_with("out") && rest != base) || mentions_any(base, declared_writers);
  const bool writes = (may_be_declared && !is_functional) || mentions_any(base, undeclared_writers);
  const bool is_new = in("aten.") && ops_with_fresh_results.find(fmt::format(" {} ", base)) != std::string_view::npos;
  return {.writes = writes, .aliases = writes || !is_new};
}

bool is_declared_writer(Node node) {
  const OpDef& op = node.op();
  if (op.is_known())
    return std::ranges::any_of(op.params, &Param::written) || (node.effects().writes && !op.clone_list.empty());
  // An op that counts as a writer even in a functional archive has a schema that does not declare the write.
  return node.effects().writes && !assumed_effects(op.name, {}, "", true).writes;
}

int functorch_level_change(std::string_view op_name) {
  if (!op_name.starts_with(python_prefix)) return 0;
  return op_name.ends_with("_increment_nesting") || op_name.ends_with("_enter_dual_level")  ? 1
         : op_name.ends_with("_decrement_nesting") || op_name.ends_with("_exit_dual_level") ? -1
                                                                                            : 0;
}

DType dtype_of(std::int64_t code) {
  for (const auto& [known, dtype] : dtype_codes) {
    if (known == code) return dtype;
  }
  return custom_dtype(static_cast<std::uint16_t>(code), 0);
}

Result<std::int64_t> code_of(DType dtype) {
  for (const auto& [code, known] : dtype_codes) {
    if (known == dtype) return code;
  }
  if (bit_width(dtype) == 0) return custom_id(dtype);  // From an archive that is newer than this table.
  return unsupported("PyTorch has no dtype {}", to_string(dtype));
}

Device device_of(const Json& json) {
  const Json& index = field(json, "index");
  return {string_of(json.at("type")) + (index.is_null() ? "" : fmt::format(":{}", integer_of(index)))};
}

Json json_of(const Device& device) {
  const std::size_t colon = device.name.find(':');
  Json json{{"type", device.name.substr(0, colon)}, {"index", nullptr}};
  if (colon != std::string::npos) json["index"] = Scanner(std::string_view(device.name).substr(colon + 1)).number();
  return json;
}

Json other_fields(const Json& object, std::initializer_list<std::string_view> read) {
  Json others = Json::object();
  for (const auto& [name, value] : object_of(object)) {
    if (std::ranges::find(read, name) == read.end()) others[name] = value;
  }
  return others;
}

Result<Json> kept_json(const Metadata& metadata, const std::string& name) {
  const auto found = metadata.find(name);
  if (found == metadata.end()) return Json();
  return at_place("metadata " + quote(name), [&] { return parse_json(found->second); });
}

}  // namespace weft::inline v1::detail::pt2
