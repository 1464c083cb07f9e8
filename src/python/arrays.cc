#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/delivery/values.h"

namespace feedline::python {
namespace {

// This is TensorFlow's number for it.
constexpr int kVariantType = 21;
// Below this a copy costs less than sharing, here and in the frameworks.
constexpr size_t kSmallestShared = 256;

using Shape = decltype(Tensor::shape);

nb::object Checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

PyArrayObject* AsArray(const nb::object& array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

// The references are kept for good.
PyArray_Descr* NumpyType(int dtype) {
  static std::map<int, PyObject*> known;
  PyObject*& type = known[dtype];
  if (type == nullptr)
    type = nb::module_::import_("feedline._dtypes").attr("numpy_type")(dtype).release().ptr();
  return reinterpret_cast<PyArray_Descr*>(type);
}

// Over `bytes`, or over new memory if that is null.
nb::object NewArray(PyArray_Descr* type, const Shape& shape, char* bytes = nullptr) {
  Py_INCREF(reinterpret_cast<PyObject*>(type));
  return Checked(PyArray_NewFromDescr(&PyArray_Type, type, static_cast<int>(shape.size()),
                                      shape.data(), nullptr, bytes,
                                      bytes == nullptr ? 0 : NPY_ARRAY_CARRAY, nullptr));
}

PyArray_Descr* CheckedType(const Tensor& tensor) {
  PyArray_Descr* const type = NumpyType(tensor.dtype);
  const size_t values =
      std::accumulate(tensor.shape.begin(), tensor.shape.end(), size_t{1}, std::multiplies());
  if (PyDataType_REFCHK(type) || values * PyDataType_ELSIZE(type) != tensor.data.size()) {
    Raise(absl::DataLossError(
        absl::StrCat("A worker sent ", tensor.data.size(), " bytes for a tensor of type ",
                     tensor.dtype, " and shape [", absl::StrJoin(tensor.shape, ", "), "].")));
  }
  return type;
}

char* CopyBytes(const Tensor& tensor, char* destination) {
  for (const std::string_view chunk : tensor.data.Chunks())
    destination += chunk.copy(destination, chunk.size());
  return destination;
}

nb::object Numbers(Tensor& tensor) {
  PyArray_Descr* const type = CheckedType(tensor);
  if (tensor.data.size() < kSmallestShared) {
    nb::object array = NewArray(type, tensor.shape);
    CopyBytes(tensor, PyArray_BYTES(AsArray(array)));
    return array;
  }
  EnsureBlock(tensor);
  nb::object array = NewArray(type, tensor.shape, tensor.block);
  nb::capsule owner(new absl::Cord(std::move(tensor.data)),
                    [](void* cord) noexcept { delete static_cast<absl::Cord*>(cord); });
  if (PyArray_SetBaseObject(AsArray(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

template <typename Values, typename Convert>
nb::object Objects(const Shape& shape, const Values& values, Convert convert) {
  // NumPy fills it with nulls.
  nb::object array = NewArray(NumpyType(dtypes::kString), shape);
  auto** slot = static_cast<PyObject**>(PyArray_DATA(AsArray(array)));
  for (const auto& value : values) *slot++ = convert(value).release().ptr();
  return array;
}

nb::bytes Bytes(std::string_view value) { return nb::bytes(value.data(), value.size()); }

nb::object ToArray(Tensor& tensor) {
  if (tensor.dtype != dtypes::kString && tensor.dtype != kVariantType) return Numbers(tensor);
  const std::vector<std::string_view> values = OrRaise(SplitValues(tensor));
  if (tensor.dtype == dtypes::kString)
    return tensor.shape.empty() ? Bytes(values.front()) : Objects(tensor.shape, values, Bytes);
  return Objects(tensor.shape, values, [](std::string_view value) {
    Tensors inside = OrRaise(UnpackVariant(value));
    if (std::ranges::count(inside, kVariantType, &Tensor::dtype) > 0) {
      Raise(absl::UnimplementedError(
          "The dataset has variants inside variants, which only TensorFlow can read. Map them to "
          "dense, ragged or sparse tensors."));
    }
    return ToArrays(inside);
  });
}

}  // namespace

void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
}

nb::tuple ToArrays(Tensors& element) {
  nb::object arrays = Checked(PyTuple_New(std::ssize(element)));
  for (Py_ssize_t i = 0; i < std::ssize(element); ++i)
    PyTuple_SetItem(arrays.ptr(), i, ToArray(element[i]).release().ptr());
  return nb::steal<nb::tuple>(arrays.release());
}

nb::object Stack(std::span<const Tensors> elements, size_t index) {
  const Tensor& first = elements.front()[index];
  Shape shape = first.shape;
  shape.insert(shape.begin(), std::ssize(elements));
  nb::object array = NewArray(CheckedType(first), shape);
  char* next = PyArray_BYTES(AsArray(array));
  for (const Tensors& element : elements) {
    const Tensor& tensor = element[index];
    if (tensor.dtype != first.dtype || tensor.shape != first.shape ||
        tensor.data.size() != first.data.size()) {
      Raise(absl::InvalidArgumentError(absl::StrCat(
          "Tensor ", index, " changes its shape from [", absl::StrJoin(first.shape, ", "), "] to [",
          absl::StrJoin(tensor.shape, ", "),
          "]. Write the dimensions that vary as None in element_spec.")));
    }
    next = CopyBytes(tensor, next);
  }
  return array;
}

nb::object SerializeEach(std::span<const Tensors> elements, size_t index) {
  return Objects({std::ssize(elements)}, elements, [index](const Tensors& element) {
    return Bytes(SerializeTensor(element[index]));
  });
}

nb::object ByteArray(char* data, size_t size, std::shared_ptr<void> owner) {
  const npy_intp length = static_cast<npy_intp>(size);
  nb::object array = Checked(PyArray_SimpleNewFromData(1, &length, NPY_UINT8, data));
  nb::capsule base(new std::shared_ptr<void>(std::move(owner)),
                   [](void* kept) noexcept { delete static_cast<std::shared_ptr<void>*>(kept); });
  if (PyArray_SetBaseObject(AsArray(array), base.release().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::object StackSamples(const nb::sequence& samples, Allocator allocate) {
  std::vector<nb::object> rows;
  rows.reserve(nb::len(samples));
  for (const nb::handle sample : samples) {
    if (!PyArray_Check(sample.ptr())) return nb::none();
    PyArrayObject* const row = AsArray(rows.emplace_back(nb::borrow(sample)));
    PyArrayObject* const first = AsArray(rows.front());
    const bool is_number = PyArray_ISNUMBER(row) && PyArray_ISNOTSWAPPED(row);
    const bool is_alike = PyArray_TYPE(row) == PyArray_TYPE(first) && PyArray_SAMESHAPE(row, first);
    if (!is_number || !is_alike) return nb::none();
  }
  if (rows.empty()) return nb::none();
  PyArrayObject* const first = AsArray(rows.front());
  PyArray_Descr* const type = PyArray_DESCR(first);
  const Shape row_shape(PyArray_DIMS(first), PyArray_DIMS(first) + PyArray_NDIM(first));
  Shape shape = row_shape;
  shape.insert(shape.begin(), std::ssize(rows));
  const size_t row_bytes = PyArray_NBYTES(first);
  nb::object memory = allocate(rows.size() * row_bytes);
  nb::object stack =
      NewArray(type, shape, memory.is_none() ? nullptr : PyArray_BYTES(AsArray(memory)));
  if (!memory.is_none() && PyArray_SetBaseObject(AsArray(stack), memory.release().ptr()) != 0)
    throw nb::python_error();
  char* next = PyArray_BYTES(AsArray(stack));
  for (const nb::object& row : rows) {
    if (PyArray_IS_C_CONTIGUOUS(AsArray(row))) {
      std::memcpy(next, PyArray_DATA(AsArray(row)), row_bytes);
    } else if (PyArray_CopyInto(AsArray(NewArray(type, row_shape, next)), AsArray(row)) != 0) {
      throw nb::python_error();
    }
    next += row_bytes;
  }
  return stack;
}

std::optional<ArrayValues> ValuesOf(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return std::nullopt;
  nb::object owner = nb::borrow(object);
  PyArrayObject* const array = AsArray(owner);
  if (PyDataType_REFCHK(PyArray_DESCR(array))) return std::nullopt;
  if (!PyArray_IS_C_CONTIGUOUS(array)) owner = Checked(PyArray_Ravel(array, NPY_KEEPORDER));
  const std::string_view bytes(PyArray_BYTES(AsArray(owner)), PyArray_NBYTES(array));
  return ArrayValues{std::move(owner),
                     bytes,
                     {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))},
                     PyArray_DESCR(array)->kind};
}

}  // namespace feedline::python
