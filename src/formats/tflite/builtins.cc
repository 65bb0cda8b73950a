#include "formats/tflite/builtins.h"

#include <array>
#include <map>

#include "formats/text.h"

namespace tensorsan::tflite {
namespace {

// In the order of their numbers.
constexpr auto kBuiltins = std::to_array<Builtin>({
    {"ADD", "Add", "a"},
    {"AVERAGE_POOL_2D", "AvgPool", "p:padding w:strides h:strides w:ksize h:ksize a"},
    {"CONCATENATION", "_Concat", "i:axis a", Codes::kMoved},
    {"CONV_2D", "Conv2D", "p:padding w:strides h:strides a w:dilations h:dilations"},
    {"DEPTHWISE_CONV_2D", "Conv2D", "p:padding w:strides h:strides - a w:dilations h:dilations"},
    {"DEPTH_TO_SPACE", "DepthToSpace", "i:block_size", Codes::kMoved},
    {"DEQUANTIZE", "Cast"},
    {"EMBEDDING_LOOKUP", "Gather", "", Codes::kMoved},
    {"FLOOR", "Floor"},
    {"FULLY_CONNECTED", "_FullyConnected", "a b:is_shuffled b:keep_num_dims"},
    {"HASHTABLE_LOOKUP"},
    {"L2_NORMALIZATION", "_L2Normalize", "a"},
    {"L2_POOL_2D", "_L2Pool", "p:padding w:strides h:strides w:ksize h:ksize a"},
    {"LOCAL_RESPONSE_NORMALIZATION", "LRN", "i:depth_radius f:bias f:alpha f:beta"},
    {"LOGISTIC", "Sigmoid"},
    {"LSH_PROJECTION"},
    {"LSTM", "_Lstm", "a f:cell_clip f:proj_clip"},
    {"MAX_POOL_2D", "MaxPool", "p:padding w:strides h:strides w:ksize h:ksize a"},
    {"MUL", "Mul", "a"},
    {"RELU", "Relu"},
    {"RELU_N1_TO_1", "_ReluN1To1"},
    {"RELU6", "Relu6"},
    {"RESHAPE", "Reshape", "I:new_shape", Codes::kKept},
    {"RESIZE_BILINEAR", "ResizeBilinear", "- - b:align_corners b:half_pixel_centers"},
    {"RNN"},
    {"SOFTMAX", "_Softmax", "f:beta"},
    {"SPACE_TO_DEPTH", "SpaceToDepth", "i:block_size", Codes::kMoved},
    {"SVDF"},
    {"TANH", "Tanh"},
    {"CONCAT_EMBEDDINGS"},
    {"SKIP_GRAM"},
    {"CALL", "_Call", "g", Codes::kKept},
    {"CUSTOM"},
    {"EMBEDDING_LOOKUP_SPARSE"},
    {"PAD", "Pad", "", Codes::kMoved},
    {"UNIDIRECTIONAL_SEQUENCE_RNN"},
    {"GATHER", "Gather", "i:axis i:batch_dims", Codes::kMoved},
    {"BATCH_TO_SPACE_ND", "BatchToSpaceND", "", Codes::kMoved},
    {"SPACE_TO_BATCH_ND", "SpaceToBatchND"},
    {"TRANSPOSE", "Transpose", "", Codes::kMoved},
    {"MEAN", "Mean", "b:keep_dims"},
    {"SUB", "Sub", "a"},
    {"DIV", "Div", "a"},
    {"SQUEEZE", "Squeeze", "I:squeeze_dims", Codes::kKept},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", "_Lstm",
     "a f:cell_clip f:proj_clip b:time_major - b:diagonal_recurrent_tensors"},
    {"STRIDED_SLICE", "StridedSlice",
     "i:begin_mask i:end_mask i:ellipsis_mask i:new_axis_mask i:shrink_axis_mask b:offset", Codes::kMoved},
    {"BIDIRECTIONAL_SEQUENCE_RNN"},
    {"EXP", "Exp"},
    {"TOPK_V2", "TopKV2"},
    {"SPLIT", "Split", "i:num_split", Codes::kMoved},
    {"LOG_SOFTMAX", "LogSoftmax"},
    {"DELEGATE"},
    {"BIDIRECTIONAL_SEQUENCE_LSTM"},
    {"CAST", "Cast", "", Codes::kKept},
    {"PRELU", "_Prelu"},
    {"MAXIMUM", "Maximum"},
    {"ARG_MAX", "ArgMax"},
    {"MINIMUM", "Minimum"},
    {"LESS", "Less"},
    {"NEG", "Neg"},
    {"PADV2", "PadV2", "", Codes::kMoved},
    {"GREATER", "Greater"},
    {"GREATER_EQUAL", "GreaterEqual"},
    {"LESS_EQUAL", "LessEqual"},
    {"SELECT", "Select", "", Codes::kMoved},
    {"SLICE", "Slice", "", Codes::kMoved},
    {"SIN", "Sin"},
    {"TRANSPOSE_CONV", "Conv2DBackpropInput", "p:padding w:strides h:strides a"},
    {"SPARSE_TO_DENSE", "SparseToDense"},
    {"TILE", "Tile", "", Codes::kMoved},
    {"EXPAND_DIMS", "ExpandDims", "", Codes::kKept},
    {"EQUAL", "Equal"},
    {"NOT_EQUAL", "NotEqual"},
    {"LOG", "Log"},
    {"SUM", "Sum", "b:keep_dims"},
    {"SQRT", "Sqrt"},
    {"RSQRT", "Rsqrt"},
    {"SHAPE", "Shape", "", Codes::kKept},
    {"POW", "Pow"},
    {"ARG_MIN", "ArgMin"},
    {"FAKE_QUANT", "FakeQuantWithMinMaxArgs", "f:min f:max i:num_bits b:narrow_range"},
    {"REDUCE_PROD", "Prod", "b:keep_dims"},
    {"REDUCE_MAX", "Max", "b:keep_dims"},
    {"PACK", "Pack", "- i:axis", Codes::kMoved},
    {"LOGICAL_OR", "LogicalOr"},
    {"ONE_HOT", "OneHot", "i:axis"},
    {"LOGICAL_AND", "LogicalAnd"},
    {"LOGICAL_NOT", "LogicalNot"},
    {"UNPACK", "Unpack", "i:num i:axis", Codes::kMoved},
    {"REDUCE_MIN", "Min", "b:keep_dims"},
    {"FLOOR_DIV", "FloorDiv"},
    {"REDUCE_ANY", "Any", "b:keep_dims"},
    {"SQUARE", "Square"},
    {"ZEROS_LIKE", "ZerosLike"},
    {"FILL", "Fill", "", Codes::kMoved},
    {"FLOOR_MOD", "FloorMod"},
    {"RANGE", "Range"},
    {"RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", "b:align_corners b:half_pixel_centers"},
    {"LEAKY_RELU", "LeakyRelu", "f:alpha"},
    {"SQUARED_DIFFERENCE", "SquaredDifference"},
    {"MIRROR_PAD", "MirrorPad", "m:mode", Codes::kMoved},
    {"ABS", "Abs"},
    {"SPLIT_V", "SplitV", "i:num_split", Codes::kMoved},
    {"UNIQUE", "Unique"},
    {"CEIL", "Ceil"},
    {"REVERSE_V2", "ReverseV2", "", Codes::kMoved},
    {"ADD_N", "AddN"},
    {"GATHER_ND", "GatherNd", "", Codes::kMoved},
    {"COS", "Cos"},
    {"WHERE", "Where"},
    {"RANK", "Rank", "", Codes::kKept},
    {"ELU", "Elu"},
    {"REVERSE_SEQUENCE", "ReverseSequence", "i:seq_dim i:batch_dim", Codes::kMoved},
    {"MATRIX_DIAG", "MatrixDiag"},
    {"QUANTIZE", "Identity"},
    {"MATRIX_SET_DIAG", "MatrixSetDiag"},
    {"ROUND", "Round"},
    {"HARD_SWISH", "_HardSwish"},
    {"IF", "If", "g g", Codes::kKept},
    {"WHILE", "While", "g g", Codes::kKept},
    {"NON_MAX_SUPPRESSION_V4", "NonMaxSuppressionV4"},
    {"NON_MAX_SUPPRESSION_V5", "NonMaxSuppressionV5"},
    {"SCATTER_ND", "ScatterNd"},
    {"SELECT_V2", "SelectV2", "", Codes::kMoved},
    {"DENSIFY", "Identity", "", Codes::kKept},
    {"SEGMENT_SUM", "SegmentSum"},
    {"BATCH_MATMUL", "BatchMatMulV2", "b:adj_x b:adj_y"},
    {"PLACEHOLDER_FOR_GREATER_OP_CODES"},
    {"CUMSUM", "Cumsum", "b:exclusive b:reverse"},
    {"CALL_ONCE", "NoOp", "g"},
    {"BROADCAST_TO", "BroadcastTo", "", Codes::kMoved},
    {"RFFT2D", "RFFT2D"},
    {"CONV_3D", "Conv3D", "p:padding d:strides w:strides h:strides a d:dilations w:dilations h:dilations"},
    {"IMAG", "Imag"},
    {"REAL", "Real"},
    {"COMPLEX_ABS", "ComplexAbs"},
    {"HASHTABLE", "HashTableV2", "n:shared_name"},
    {"HASHTABLE_FIND", "LookupTableFindV2"},
    {"HASHTABLE_IMPORT", "LookupTableImportV2"},
    {"HASHTABLE_SIZE", "LookupTableSizeV2"},
    {"REDUCE_ALL", "All", "b:keep_dims"},
    {"CONV_3D_TRANSPOSE", "Conv3DBackpropInputV2",
     "p:padding d:strides w:strides h:strides a d:dilations w:dilations h:dilations"},
    {"VAR_HANDLE", "VarHandleOp", "s:container s:shared_name"},
    {"READ_VARIABLE", "ReadVariableOp", "", Codes::kKept},
    {"ASSIGN_VARIABLE", "AssignVariableOp", "", Codes::kKept},
    {"BROADCAST_ARGS", "BroadcastArgs"},
    {"RANDOM_STANDARD_NORMAL", "RandomStandardNormal"},
    {"BUCKETIZE", "Bucketize", "F:boundaries"},
    {"RANDOM_UNIFORM", "RandomUniform"},
    {"MULTINOMIAL", "Multinomial"},
    {"GELU", "_Gelu", "b:approximate"},
    {"DYNAMIC_UPDATE_SLICE", "_DynamicUpdateSlice", "", Codes::kMoved},
    {"RELU_0_TO_1", "_Relu0To1"},
    {"UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd"},
    {"UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax"},
    {"UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum"},
    {"ATAN2", "Atan2"},
    {"UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin"},
    {"SIGN", "Sign"},
    {"BITCAST", "Bitcast", "", Codes::kKept},
    {"BITWISE_XOR", "BitwiseXor"},
    {"RIGHT_SHIFT", "RightShift"},
    {"STABLEHLO_LOGISTIC"},
    {"STABLEHLO_ADD"},
    {"STABLEHLO_DIVIDE"},
    {"STABLEHLO_MULTIPLY"},
    {"STABLEHLO_MAXIMUM"},
    {"STABLEHLO_RESHAPE"},
    {"STABLEHLO_CLAMP"},
    {"STABLEHLO_CONCATENATE"},
    {"STABLEHLO_BROADCAST_IN_DIM"},
    {"STABLEHLO_CONVOLUTION"},
    {"STABLEHLO_SLICE"},
    {"STABLEHLO_CUSTOM_CALL"},
    {"STABLEHLO_REDUCE"},
    {"STABLEHLO_ABS"},
    {"STABLEHLO_AND"},
    {"STABLEHLO_COSINE"},
    {"STABLEHLO_EXPONENTIAL"},
    {"STABLEHLO_FLOOR"},
    {"STABLEHLO_LOG"},
    {"STABLEHLO_MINIMUM"},
    {"STABLEHLO_NEGATE"},
    {"STABLEHLO_OR"},
    {"STABLEHLO_POWER"},
    {"STABLEHLO_REMAINDER"},
    {"STABLEHLO_RSQRT"},
    {"STABLEHLO_SELECT"},
    {"STABLEHLO_SUBTRACT"},
    {"STABLEHLO_TANH"},
    {"STABLEHLO_SCATTER"},
    {"STABLEHLO_COMPARE"},
    {"STABLEHLO_CONVERT"},
    {"STABLEHLO_DYNAMIC_SLICE"},
    {"STABLEHLO_DYNAMIC_UPDATE_SLICE"},
    {"STABLEHLO_PAD"},
    {"STABLEHLO_IOTA"},
    {"STABLEHLO_DOT_GENERAL"},
    {"STABLEHLO_REDUCE_WINDOW"},
    {"STABLEHLO_SORT"},
    {"STABLEHLO_WHILE"},
    {"STABLEHLO_GATHER"},
    {"STABLEHLO_TRANSPOSE"},
    {"DILATE"},
    {"STABLEHLO_RNG_BIT_GENERATOR"},
    {"REDUCE_WINDOW"},
    {"STABLEHLO_COMPOSITE", "_Call", "- g", Codes::kKept},
    {"STABLEHLO_SHIFT_LEFT"},
    {"STABLEHLO_CBRT"},
    {"STABLEHLO_CASE"},
});

std::string Activation(int code) {
  constexpr auto kOps = std::to_array<std::string_view>({"", "Relu", "_ReluN1To1", "Relu6", "Tanh"});
  if (code >= std::ssize(kOps))
    Fail(ErrorKind::kUnsupported, "the fused activation {} is not supported", code);
  return std::string(kOps[code]);
}

}  // namespace

const Builtin* FindBuiltin(int64_t code) {
  return code >= 0 && code < std::ssize(kBuiltins) ? &kBuiltins[code] : nullptr;
}

void ReadOptions(const Builtin& builtin, const Table& options, tf::Step& step) {
  if (builtin.options.empty()) return;
  const size_t rank = builtin.options.find("d:") != std::string_view::npos ? 5 : 4;
  std::map<std::string, std::vector<int64_t>> per_axis;
  int field = 0;
  for (const std::string_view word : SplitAt(builtin.options, ' ')) {
    const std::string name(word.substr(std::min<size_t>(word.size(), 2)));
    const auto set = [&](AttributeValue value) { step.attributes.push_back({name, std::move(value)}); };
    const auto set_axis = [&](size_t from_end) {
      per_axis[name].resize(rank, 1);
      per_axis[name][rank - from_end] = options.Number<int32_t>(field, name == "dilations" ? 1 : 0);
    };
    // clang-format off
    switch (word[0]) {
      case 'i': set(int64_t{options.Number<int32_t>(field)}); break;
      case 'b': set(int64_t{options.Number<uint8_t>(field)}); break;
      case 'f': set(options.Number<float>(field)); break;
      case 's': set(options.Text(field)); break;
      case 'I': if (options.Has(field)) set(options.List<int32_t>(field)); break;
      case 'F': set(options.List<float, float>(field)); break;
      case 'n': set(Format("table_{}", options.Number<int32_t>(field))); break;
      case 'p': set(std::string(options.Number<uint8_t>(field) == 0 ? "SAME" : "VALID")); break;
      case 'm': set(std::string(options.Number<uint8_t>(field) == 0 ? "REFLECT" : "SYMMETRIC")); break;
      case 'w': set_axis(2); break;
      case 'h': set_axis(3); break;
      case 'd': set_axis(4); break;
      case 'a': step.attributes.push_back({"activation", Activation(options.Number<uint8_t>(field))}); break;
      case 'g': step.callees.push_back(Format("{}", options.Number<uint32_t>(field))); break;
      default: break;
    }
    // clang-format on
    ++field;
  }
  for (auto& [name, numbers] : per_axis) step.attributes.push_back({name, std::move(numbers)});
}

}  // namespace tensorsan::tflite
