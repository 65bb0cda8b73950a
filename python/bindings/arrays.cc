#include "arrays.h"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "tensor/cache.h"
#include "tensor/strings.h"

namespace tensorsan::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes are handed to NumPy as they are");

constexpr const char* kTensorCapsule = "tensorsan.tensor";

struct TypeRow {
  ElementType element;
  char kind;  // NumPy's.
  int number;
  nb::dlpack::dtype_code code;

  nb::dlpack::dtype dlpack() const {
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * ByteWidth(element)), 1};
  }
};

using Code = nb::dlpack::dtype_code;
constexpr auto kTypes = std::to_array<TypeRow>({
    {ElementType::kF32, 'f', NPY_FLOAT32, Code::Float},
    {ElementType::kI64, 'i', NPY_INT64, Code::Int},
    {ElementType::kI32, 'i', NPY_INT32, Code::Int},
    {ElementType::kBool, 'b', NPY_BOOL, Code::Bool},
    {ElementType::kF16, 'f', NPY_FLOAT16, Code::Float},
    {ElementType::kF64, 'f', NPY_FLOAT64, Code::Float},
    {ElementType::kU8, 'u', NPY_UINT8, Code::UInt},
    {ElementType::kI8, 'i', NPY_INT8, Code::Int},
    {ElementType::kI16, 'i', NPY_INT16, Code::Int},
    {ElementType::kU16, 'u', NPY_UINT16, Code::UInt},
    {ElementType::kU32, 'u', NPY_UINT32, Code::UInt},
    {ElementType::kU64, 'u', NPY_UINT64, Code::UInt},
    {ElementType::kBF16, '\0', NPY_NOTYPE, Code::Bfloat},
});

// The types that NumPy gets from the package ml_dtypes.
struct AddedType {
  ElementType element;
  const char* name;
};

constexpr auto kAddedTypes = std::to_array<AddedType>({
    {ElementType::kBF16, "bfloat16"},
    {ElementType::kF8E4M3FN, "float8_e4m3fn"},
    {ElementType::kF8E4M3FNUZ, "float8_e4m3fnuz"},
    {ElementType::kF8E5M2, "float8_e5m2"},
    {ElementType::kF8E5M2FNUZ, "float8_e5m2fnuz"},
    {ElementType::kU4, "uint4"},
    {ElementType::kI4, "int4"},
    {ElementType::kF4E2M1, "float4_e2m1fn"},
    {ElementType::kF8E8M0, "float8_e8m0fnu"},
    {ElementType::kU2, "uint2"},
    {ElementType::kI2, "int2"},
    {ElementType::kF6E2M3, "float6_e2m3fn"},
    {ElementType::kF6E3M2, "float6_e3m2fn"},
});

void ImportNumpy() {
  if (PyArray_API == nullptr && _import_array() < 0) throw nb::python_error();
}

nb::object Checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

PyArrayObject* AsArray(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
nb::handle TypeOf(PyArrayObject* array) { return reinterpret_cast<PyObject*>(PyArray_DESCR(array)); }
Shape ShapeOf(PyArrayObject* array) {
  return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)};
}

// A new reference, as NumPy's functions want it.
PyArray_Descr* NewDescriptor(ElementType element) {
  if (element == ElementType::kString) return PyArray_DescrFromType(NPY_OBJECT);
  const auto added = std::ranges::find(kAddedTypes, element, &AddedType::element);
  if (added == kAddedTypes.end()) {
    return PyArray_DescrFromType(std::ranges::find(kTypes, element, &TypeRow::element)->number);
  }
  nb::object type =
      nb::module_::import_("numpy").attr("dtype")(nb::module_::import_("ml_dtypes").attr(added->name));
  return reinterpret_cast<PyArray_Descr*>(type.release().ptr());
}

ElementType ElementOf(PyArrayObject* array) {
  const char kind = PyArray_DESCR(array)->kind;
  if (PyArray_ISUSERDEF(array)) {
    const auto added = std::ranges::find(kAddedTypes, ToBytes(nb::str(TypeOf(array))), &AddedType::name);
    if (added != kAddedTypes.end()) return added->element;
  } else if (std::string_view("OSUT").find(kind) != std::string_view::npos) {
    return ElementType::kString;
  } else {
    for (const TypeRow& row : kTypes) {
      if (row.kind == kind && ByteWidth(row.element) == PyArray_ITEMSIZE(array)) return row.element;
    }
  }
  throw Error(ErrorKind::kInvalid,
              Format("no tensor has the type {}", Printable(ToBytes(nb::str(TypeOf(array))))),
              "convert it with astype");
}

// `strides` are in elements, and empty for a dense array.
nb::object View(ElementType element, const Shape& shape, std::vector<int64_t> strides, const void* data,
                bool writable, nb::object owner) {
  for (int64_t& stride : strides) stride *= ByteWidth(element);
  nb::object array =
      Checked(PyArray_NewFromDescr(&PyArray_Type, NewDescriptor(element), static_cast<int>(shape.size()),
                                   shape.data(), strides.empty() ? nullptr : strides.data(),
                                   const_cast<void*>(data), writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (PyArray_SetBaseObject(AsArray(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

template <typename T>
nb::capsule Holding(T value, const char* name) {
  auto held = std::make_unique<T>(std::move(value));
  nb::capsule capsule(held.get(), name, [](void* pointer) noexcept { delete static_cast<T*>(pointer); });
  std::ignore = held.release();
  return capsule;
}

// Absent unless the array is still the whole view that ToArray made of a cache.
Tensor CacheBehind(PyArrayObject* array) {
  PyObject* base = PyArray_BASE(array);
  if (base == nullptr || PyCapsule_IsValid(base, kTensorCapsule) == 0) return {};
  const Tensor& tensor = *static_cast<const Tensor*>(PyCapsule_GetPointer(base, kTensorCapsule));
  if (tensor.cache() == nullptr) return {};
  const bool is_whole = PyArray_DATA(array) == tensor.data() && ShapeOf(array) == tensor.shape() &&
                        ElementOf(array) == tensor.element();
  return is_whole ? tensor : Tensor();
}

Tensor CopyStrings(nb::handle array) {
  std::vector<std::string> texts;
  for (const nb::handle item : array.attr("ravel")().attr("tolist")()) {
    if (nb::isinstance<nb::bytes>(item)) {
      const auto bytes = nb::borrow<nb::bytes>(item);
      texts.emplace_back(bytes.c_str(), bytes.size());
    } else if (nb::isinstance<nb::str>(item)) {
      texts.push_back(ToBytes(item));
    } else {
      throw Error(ErrorKind::kInvalid, Format("it holds a {}", Py_TYPE(item.ptr())->tp_name),
                  "give numbers in an array of a numeric type, or text as str or bytes");
    }
  }
  return MakeStrings(ShapeOf(AsArray(array)), std::vector<std::string_view>(texts.begin(), texts.end()));
}

nb::object StringArray(const Tensor& tensor) {
  nb::object array = Checked(PyArray_SimpleNew(tensor.rank(), tensor.shape().data(), NPY_OBJECT));
  auto** items = static_cast<PyObject**>(PyArray_DATA(AsArray(array)));
  for (int64_t i = 0; i < tensor.size(); ++i)
    Py_XSETREF(items[i], ToText(StringAt(tensor, i)).release().ptr());
  return array;
}

// Null if the value is no DLPack tensor in the CPU's memory.
template <typename... Constraints>
nb::object TryDlpack(nb::handle value) {
  using Imported = nb::ndarray<nb::device::cpu, Constraints...>;
  Imported tensor;
  if (!nb::try_cast(value, tensor, /*convert=*/false)) return {};
  const auto row = std::ranges::find(kTypes, tensor.dtype(), &TypeRow::dlpack);
  if (row == kTypes.end()) {
    throw Error(ErrorKind::kInvalid, "no tensor has its element type",
                "convert it to float32 or an integer type");
  }
  const Shape shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  return View(row->element, shape, {tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim()}, tensor.data(),
              !Imported::ReadOnly, Holding(tensor, nullptr));
}

nb::object MakeArray(nb::handle value, ElementType of_lists) {
  if (PyCapsule_CheckExact(value.ptr()) || nb::hasattr(value, "__dlpack__")) {
    if (nb::object view = TryDlpack<nb::ro>(value); view.is_valid()) return view;
  }
  const bool is_typed = of_lists == ElementType::kUnknown || nb::hasattr(value, "__array__");
  try {
    return Checked(PyArray_FromAny(value.ptr(), is_typed ? nullptr : NewDescriptor(of_lists), 0, 0,
                                   NPY_ARRAY_FORCECAST, nullptr));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    throw Error(ErrorKind::kInvalid, Printable(ToBytes(nb::str(error.value()))),
                "give a NumPy array, a tensor on the CPU, or lists of equal lengths");
  }
}

}  // namespace

Loan Borrow(nb::handle value, const LoanOptions& options) {
  ImportNumpy();
  nb::object array = PyArray_Check(value.ptr()) ? nb::borrow(value) : MakeArray(value, options.of_lists);
  if (options.keep_cache) {
    if (Tensor cache = CacheBehind(AsArray(array))) return {std::move(cache)};
  }
  const ElementType element = ElementOf(AsArray(array));
  if (element == ElementType::kString) return {CopyStrings(array)};
  if (!PyArray_ISCARRAY_RO(AsArray(array))) {
    array = Checked(PyArray_FromArray(AsArray(array), NewDescriptor(element), NPY_ARRAY_CARRAY_RO));
  }
  Tensor tensor = Tensor::Borrow(element, ShapeOf(AsArray(array)), PyArray_DATA(AsArray(array)));
  return {std::move(tensor), std::move(array)};
}

nb::object ToArray(Tensor tensor) {
  ImportNumpy();
  if (HoldsStrings(tensor)) return StringArray(tensor);
  nb::capsule owner = Holding(std::move(tensor), kTensorCapsule);
  const Tensor& held = *static_cast<const Tensor*>(PyCapsule_GetPointer(owner.ptr(), kTensorCapsule));
  const bool is_cache = held.cache() != nullptr;
  return View(held.element(), held.shape(), is_cache ? StridesOf(held) : std::vector<int64_t>(), held.data(),
              !is_cache, std::move(owner));
}

nb::object FromDlpack(nb::handle value) {
  ImportNumpy();
  nb::object view = TryDlpack<>(value);
  if (!view.is_valid()) view = TryDlpack<nb::ro>(value);
  if (!view.is_valid()) throw nb::type_error("expected a DLPack tensor in the CPU's memory");
  return view;
}

nb::object ToDlpack(nb::handle value) {
  ImportNumpy();
  if (!PyArray_Check(value.ptr())) throw nb::type_error("expected a NumPy array");
  PyArrayObject* array = AsArray(value);
  if (ElementOf(array) != ElementType::kBF16) return nb::borrow(value);
  if (!PyArray_ISCARRAY(array)) throw nb::buffer_error("a bfloat16 array must be dense and writable");
  const std::vector<size_t> shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  return nb::ndarray<nb::array_api>(PyArray_DATA(array), shape.size(), shape.data(), value, nullptr,
                                    kTypes.back().dlpack(), nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

nb::str ToText(std::string_view bytes) {
  return nb::borrow<nb::str>(
      Checked(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape")));
}

std::string ToBytes(nb::handle text) {
  const nb::object bytes = Checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

}  // namespace tensorsan::python
