#include "formats/tensorflow/lists.h"

#include "formats/tensorflow/rules/rules.h"
#include "formats/tensorflow/variables.h"

// Tensor lists, and the tensor arrays and stacks that hold one in a resource.
namespace tensorsan::tf {
namespace {

using enum ElementType;

// A list as the step's graph sees it.
class Open {
 public:
  Open(Lowering& c, const List& list)
      : c_(c), list_(list), buffer_(c.frame().Reach(list.buffer)), written_(c.frame().Reach(list.written)) {
    ++list.uses;
    list_.before = nullptr;
    list_.uses = 0;
  }

  Value* Size() { return c_.Size(written_, 0); }

  Item Close() {
    list_.buffer = c_.frame().Hold(buffer_);
    list_.written = c_.frame().Hold(written_);
    return {.list = c_.context().resources.Keep(list_)};
  }

  // Of a list that differs from `before` by this one write.
  Item CloseAfterWrite(const List& before, Value* index, Value* item) {
    list_.before = &before;
    list_.index = c_.frame().Hold(index);
    list_.item = c_.frame().Hold(item);
    return Close();
  }

  // All items, without `indices`. One that was never written is zeros, as in TensorFlow.
  Value* Read(Value* indices, Value* item_shape) {
    if (buffer_ == nullptr) buffer_ = c_.Zeros(list_.element, c_.Join({Size(), DeclaredShape(item_shape)}));
    if (indices != nullptr) indices = c_.Index(indices);
    const auto picked = [&](Value* rows) {
      return indices != nullptr ? c_.Make("Gather", {rows, indices}) : rows;
    };
    Value* items = picked(buffer_);
    if (list_.is_full) return items;
    Value* is_blank = c_.Make("Not", {picked(written_)});
    const int64_t outer = c_.Rank(is_blank);
    if (outer > 0 && c_.Rank(items) > outer)
      is_blank = c_.Unsqueeze(is_blank, Sequence(outer, c_.Rank(items)));
    return c_.Guarded(items, is_blank,
                      {.kind = Guard::Kind::kUninitialized,
                       .message = "reads an item of a list before any write",
                       .help = "write every item that is read; TensorFlow gives zeros for the others"});
  }

  void Write(Value* indices, Value* items) {
    indices = c_.Index(c_.Flat(indices));
    if (list_.grows) Lengthen(indices);
    Fit(items);
    Value* places = c_.Unsqueeze(indices, {1});
    buffer_ = c_.Make("ScatterND", {buffer_, places, items});
    if (!list_.is_full)
      written_ = c_.Make("ScatterND", {written_, places, c_.Filled(c_.Bool(true), c_.ShapeOf(indices))});
  }

  // An index may come twice, and then the later item counts.
  void WriteInTurn(Value* indices, Value* items) {
    if (list_.grows) Lengthen(indices);
    Value *size = Size(), *count = c_.Size(items, 0), *old_rows = nullptr;
    if (buffer_ == nullptr) {
      buffer_ = c_.Zeros(list_.element, c_.Join({c_.Integers({1}), c_.ShapeOf(items, 1)}));
      old_rows = c_.Zeros(kI64, size);
    } else {
      Fit(items);
      old_rows = c_.Positions(size);
    }
    Value* kept = c_.Size(buffer_, 0);
    Value* rows =
        c_.Make("ScatterElements", {old_rows, c_.Index(indices), c_.Make("Add", {c_.Positions(count), kept})},
                {{"reduction", std::string("max")}});
    buffer_ = c_.Make("Gather", {c_.Join({buffer_, items}), rows});
    written_ = c_.Make("Or", {written_, c_.Make("GreaterOrEqual", {rows, kept})});
  }

  void Push(Value* items) {
    Fit(items);
    buffer_ = c_.Join({buffer_, items});
    written_ = c_.Join({written_, c_.Filled(c_.Bool(true), c_.Size(items, 0))});
  }

  Value* Pop(Value* item_shape) {
    Value* last = c_.Make("Sub", {Size(), c_.Integers({1})});
    last = c_.Guarded(
        last, c_.Make("Less", {last, c_.Integer(0)}),
        {.stops = true, .message = "pops an empty stack", .help = "pop no more items than were pushed"});
    Value* item = Read(c_.Scalar(last), item_shape);
    buffer_ = c_.Slice(buffer_, 0, c_.Integers({0}), c_.Integers({-1}));
    written_ = c_.Slice(written_, 0, c_.Integers({0}), c_.Integers({-1}));
    return item;
  }

  void Resize(Value* size) {
    Value* amounts = c_.Join({c_.Integers({0}), c_.Make("Sub", {size, Size()})});
    for (Value** rows : {&buffer_, &written_}) {
      if (*rows != nullptr) *rows = c_.Make("Pad", {*rows, amounts, nullptr, c_.Integers({0})});
    }
    list_.is_full = false;
  }

  void LetGrow() { list_.grows = true; }

 private:
  // A free size is taken to be zero, and a free rank too.
  Value* DeclaredShape(Value* given) {
    Value* shape = nullptr;
    for (Value* declared : {given, c_.frame().Reach(list_.item_shape)}) {
      if (declared == nullptr || c_.Rank(declared) == 0) continue;
      shape = c_.Make("Max", {c_.Wide(declared), shape != nullptr ? shape : c_.Integer(0)});
    }
    return shape != nullptr ? shape : c_.Integers({});
  }

  void Lengthen(Value* indices) {
    Resize(c_.Make("ReduceMax", {c_.Join({Size(), c_.Make("Add", {indices, c_.Integer(1)})})}));
  }

  // Gives the buffer's rows the shape of those of `items`.
  void Fit(Value* items) {
    Require(!items->type || items->type.element == list_.element, "it writes {} to a list of {}",
            items->type.element, list_.element);
    const Dims& wanted = c_.DimsOf(items);
    Require(!wanted.empty(), "it needs a row for each item");
    if (buffer_ != nullptr && c_.Rank(buffer_) == c_.Rank(items) &&
        std::equal(wanted.begin() + 1, wanted.end(), c_.DimsOf(buffer_).begin() + 1))
      return;
    Value* shape = c_.Join({Size(), c_.ShapeOf(items, 1)});
    if (buffer_ == nullptr) {
      buffer_ = c_.Zeros(list_.element, shape);
      return;
    }
    c_.RequireRank(items, c_.Rank(buffer_), "a stack of the list's items");
    Value* missing = c_.Make("Sub", {shape, c_.ShapeOf(buffer_)});
    Value* is_ragged = c_.Make("And", {c_.Any(written_), c_.Any(c_.CastTo(missing, kBool))});
    missing = c_.Guarded(missing, is_ragged,
                         {.kind = Guard::Kind::kShape,
                          .stops = true,
                          .message = "writes an item whose shape differs from that of the others in its list",
                          .help = "pad the items to one shape: lists of several shapes are not supported"});
    buffer_ =
        c_.Reshape(c_.Make("Pad", {buffer_, c_.Join({c_.Integers(Ints(wanted.size(), 0)), missing})}), shape);
  }

  Lowering& c_;
  List list_;
  Value* buffer_;
  Value* written_;
};

bool IsArray(const Lowering& c) { return c.step().op.starts_with("TensorArray"); }

// The items of a tensor array are meant to be written side by side, so its accesses are not noted for races.
const List& ListAt(const Lowering& c) {
  Item item = c.ItemAt(0);
  if (item.variable != nullptr)
    item =
        IsArray(c) ? c.context().resources.ValueOf(*item.variable, c.frame().state) : Load(c, *item.variable);
  Require(item.list != nullptr, "its input 0 is not a list");
  return *item.list;
}

// A list operator gives the new list, and a tensor array's gives a number that only orders the graph.
Item Changed(Lowering& c, const Item& list) {
  Variable* holder = c.ItemAt(0).variable;
  if (holder == nullptr) return list;
  if (!IsArray(c)) Store(c, *holder, list);
  c.frame().state[holder->number] = list;
  return {c.frame().Hold(c.Constant(Tensor::Scalar(0.0F)))};
}

const List& NewList(Lowering& c, std::string_view type, Value* size, Value* item_shape) {
  const bool is_empty = size == nullptr;
  return *c.context().resources.Keep(
      {.element = c.Type(type),
       .written = c.frame().Hold(c.Zeros(kBool, is_empty ? c.Integers({0}) : size)),
       .item_shape = c.frame().Hold(item_shape),
       .is_full = is_empty,
       .grows = c.Flag("dynamic_size")});
}

Items NewHolder(Lowering& c) {
  const Ints shape = c.step().Attribute("element_shape", Ints{INT64_MIN});
  const List& list =
      IsArray(c) ? NewList(c, "dtype", c.Sizes(0), shape != Ints{INT64_MIN} ? c.Integers(shape) : nullptr)
                 : NewList(c, "elem_type", nullptr, nullptr);
  Variable& holder = c.context().resources.NewLocal(c.step().origin.name);
  c.frame().state[holder.number] = {.list = &list};
  return {{.variable = &holder}, {c.frame().Hold(c.Constant(Tensor::Scalar(0.0F)))}};
}

Items FromTensor(Lowering& c) {
  Value* written = c.Filled(c.Bool(true), c.ShapeOf(c.In(0), 0, 1));
  const List list{c.Type("element_dtype"), c.frame().Hold(c.In(0)), c.frame().Hold(written), {}, true};
  return {{.list = c.context().resources.Keep(list)}};
}

Value* ItemShapeAt(Lowering& c, size_t position) { return IsArray(c) ? nullptr : c.Maybe(position); }

Value* ReadItems(Lowering& c) { return Open(c, ListAt(c)).Read(c.In(1), ItemShapeAt(c, 2)); }

Items WriteItem(Lowering& c) {
  const List& before = ListAt(c);
  Open list(c, before);
  if (c.Flag("resize_if_index_out_of_bounds")) list.LetGrow();
  list.Write(c.In(1), c.Unsqueeze(c.In(2), {0}));
  return {Changed(c, list.CloseAfterWrite(before, c.In(1), c.In(2)))};
}

Items WriteItems(Lowering& c) {
  Open list(c, ListAt(c));
  list.Write(c.In(IsArray(c) ? 1 : 2), c.In(IsArray(c) ? 2 : 1));
  return {Changed(c, list.Close())};
}

Items ScatterItems(Lowering& c) {
  Value* size = c.Maybe(3) != nullptr ? c.Make("Max", {c.Sizes(3), c.Integer(0)}) : c.Integers({0});
  Open list(c, NewList(c, "element_dtype", size, c.In(2)));
  list.LetGrow();
  list.Write(c.In(1), c.In(0));
  return {list.Close()};
}

Items Push(Lowering& c) {
  const List& before = ListAt(c);
  Open list(c, before);
  list.Push(c.Unsqueeze(c.In(1), {0}));
  const Item changed = Changed(c, list.CloseAfterWrite(before, nullptr, c.In(1)));
  return {changed.list != nullptr ? changed : c.ItemAt(1)};
}

Items Pop(Lowering& c) {
  Open list(c, ListAt(c));
  const Item item{c.frame().Hold(list.Pop(c.Maybe(1)))};
  const Item changed = Changed(c, list.Close());
  return changed.list != nullptr ? Items{changed, item} : Items{item};
}

// Gives the items end to end, and the length of each.
Values ConcatenateItems(Lowering& c) {
  Value* items = Open(c, ListAt(c)).Read(nullptr, ItemShapeAt(c, 1));
  Value *count = c.Size(items, 0), *length = c.Size(items, 1);
  return {c.Reshape(items, c.Join({c.Make("Mul", {count, length}), c.ShapeOf(items, 2)})),
          c.Filled(length, count)};
}

Value* ItemShape(Lowering& c) {
  const List& list = ListAt(c);
  ++list.uses;
  Value* shape = list.buffer.value != nullptr ? c.ShapeOf(c.frame().Reach(list.buffer), 1)
                                              : c.frame().Reach(list.item_shape);
  return c.CastTo(shape != nullptr ? shape : c.Integer(-1), c.Type("shape_type", kI32));
}

}  // namespace

Value* BlankBuffer(Lowering& c, const List& list, const TensorType& like) {
  Require(like.shape && like.rank() > 0, "the rank of a list's items is not known before a run");
  Ints sizes;
  for (int64_t axis = 1; axis < like.rank(); ++axis)
    sizes.push_back(like.dim(axis).is_constant() ? like.dim(axis).constant() : 0);
  return c.Zeros(list.element, c.Join({c.Size(c.frame().Reach(list.written), 0), c.Integers(sizes)}));
}

const List* WithRows(Lowering& c, const List& list, Value* indices, Value* items) {
  Open open(c, list);
  if (indices != nullptr) {
    open.WriteInTurn(c.Wide(c.Flat(indices)), items);
  } else {
    open.Push(items);
  }
  return open.Close().list;
}

Rules ListRules() {
  Rules rules = {{"TensorArrayV3", NewHolder},
                 {"StackV2", NewHolder},
                 {"TensorListFromTensor", FromTensor},
                 {"TensorListGetItem", ReadItems},
                 {"TensorListGather", ReadItems},
                 {"TensorArrayReadV3", ReadItems},
                 {"TensorArrayGatherV3", ReadItems},
                 {"TensorListSetItem", WriteItem},
                 {"TensorArrayWriteV3", WriteItem},
                 {"TensorListScatterIntoExistingList", WriteItems},
                 {"TensorArrayScatterV3", WriteItems},
                 {"TensorListScatter", ScatterItems},
                 {"TensorListScatterV2", ScatterItems},
                 {"TensorListPushBack", Push},
                 {"StackPushV2", Push},
                 {"TensorListPopBack", Pop},
                 {"StackPopV2", Pop},
                 {"TensorListConcatV2", ConcatenateItems},
                 {"TensorArrayConcatV3", ConcatenateItems},
                 {"TensorListElementShape", ItemShape}};
  rules["TensorListReserve"] = [](Lowering& c) {
    return Items{{.list = &NewList(c, "element_dtype", c.Sizes(1), c.In(0))}};
  };
  rules["EmptyTensorList"] = [](Lowering& c) {
    return Items{{.list = &NewList(c, "element_dtype", nullptr, c.In(0))}};
  };
  rules["TensorListStack"] = [](Lowering& c) { return Open(c, ListAt(c)).Read(nullptr, c.Maybe(1)); };
  rules["TensorListLength"] = rules["TensorArraySizeV3"] = [](Lowering& c) {
    return c.CastTo(c.Scalar(Open(c, ListAt(c)).Size()), kI32);
  };
  rules["TensorListResize"] = [](Lowering& c) {
    Open list(c, ListAt(c));
    list.Resize(c.Sizes(1));
    return Items{list.Close()};
  };
  rules["TensorArrayCloseV3"] = rules["StackCloseV2"] = [](Lowering& /*c*/) { return Items(); };
  return rules;
}

}  // namespace tensorsan::tf
