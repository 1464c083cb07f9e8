#include "fuzz/message_maker.h"

#include <array>
#include <cmath>

#include "engine/synthetic/synthetic_engine.h"

namespace feedline::fuzz {
namespace {

// Fields that hold the same kind of id under another name.
std::string KindOf(const google::protobuf::FieldDescriptor* field) {
  if (field->name() == "current_tasks") return "task_id";
  if (field->name() == "epoch_id") return "iteration_id";
  return std::string(field->name());
}

template <typename T>
const T& OneOf(FuzzedDataProvider& input, const std::vector<T>& values) {
  return values[values.size() - 1 - input.ConsumeIntegralInRange<size_t>(0, values.size() - 1)];
}

}  // namespace

void MessageMaker::Fill(google::protobuf::Message& message, int depth) {
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    // Most requests need their ids, and are refused at once for most other fields.
    const bool is_id = field->name().ends_with("_id") || field->name().ends_with("address");
    const int choice = input_.ConsumeIntegralInRange(0, 7);
    const int times = field->is_repeated() ? choice / 2 : int{is_id ? choice > 0 : choice > 4};
    for (int added = 0; added < times && depth < 6; ++added) FillField(message, field, depth);
  }
}

void MessageMaker::FillField(google::protobuf::Message& message, const Field* field, int depth) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  const bool many = field->is_repeated();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      Fill(*(many ? fields.AddMessage(&message, field) : fields.MutableMessage(&message, field)),
           depth + 1);
      break;
    case Field::CPPTYPE_INT64:
      many ? fields.AddInt64(&message, field, Integer(field))
           : fields.SetInt64(&message, field, Integer(field));
      break;
    case Field::CPPTYPE_UINT64:
      many ? fields.AddUInt64(&message, field, Integer(field))
           : fields.SetUInt64(&message, field, Integer(field));
      break;
    case Field::CPPTYPE_STRING:
      many ? fields.AddString(&message, field, Text(field))
           : fields.SetString(&message, field, Text(field));
      break;
    case Field::CPPTYPE_ENUM:
      if (!many)
        fields.SetEnumValue(&message, field, input_.PickValueInArray({0, 1, 1, 1, 2, 3, 4, 5, -1}));
      break;
    case Field::CPPTYPE_BOOL:
      if (!many) fields.SetBool(&message, field, input_.ConsumeBool());
      break;
    case Field::CPPTYPE_DOUBLE:
      if (!many)
        fields.SetDouble(
            &message, field,
            input_.PickValueInArray<double>({1e6, 0.5, -1, 1e-300, 1e300, NAN, INFINITY}));
      break;
    default:
      break;
  }
}

void MessageMaker::Learn(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<const Field*> present;
  fields.ListFields(message, &present);
  for (const Field* field : present) {
    if (field->cpp_type() == Field::CPPTYPE_MESSAGE && field->is_repeated()) {
      for (int i = 0; i < fields.FieldSize(message, field); ++i)
        Learn(fields.GetRepeatedMessage(message, field, i));
    } else if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
      Learn(fields.GetMessage(message, field));
    } else if (field->name() == "dataset_id") {
      dataset_ids_.push_back(fields.GetString(message, field));
    } else if (field->cpp_type() == Field::CPPTYPE_INT64 && field->name().ends_with("_id")) {
      integers_[KindOf(field)].push_back(fields.GetInt64(message, field));
    }
  }
}

int64_t MessageMaker::Integer(const Field* field) {
  const int choice = input_.ConsumeIntegralInRange(0, 15);
  if (choice == 15) return input_.ConsumeIntegral<int64_t>();
  if (choice == 14)
    return input_.PickValueInArray<int64_t>(
        {-1, INT64_MIN, INT64_MAX, INT64_MAX - 1, INT32_MAX, 100'000, 100'001});
  const std::vector<int64_t>& known = integers_[KindOf(field)];
  return known.empty() || choice == 13 ? choice % 4 : OneOf(input_, known);
}

std::string MessageMaker::Text(const Field* field) {
  if (field->name().ends_with("address")) return OneOf(input_, addresses_);
  if (field->name() == "dataset_id") return OneOf(input_, dataset_ids_);
  if (field->name() == "graph" && input_.ConsumeIntegralInRange(0, 7) > 0) {
    return SyntheticDataset{.count = input_.ConsumeIntegralInRange<int64_t>(-1, 20)}.ToGraph();
  }
  if (field->type() == Field::TYPE_BYTES) return input_.ConsumeRandomLengthString(20);
  return input_.PickValueInArray({"", "a", "b", "a:0", "^b", "MapDataset", "HashTableV2",
                                  "NextIteration", "PyFunc", "%s\n'\x1B"});
}

}  // namespace feedline::fuzz
