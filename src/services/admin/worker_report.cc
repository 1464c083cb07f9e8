#include "services/admin/worker_report.h"

#include <vector>

#include "feedline/wire/status.pb.h"
#include "services/common/text.h"

namespace feedline {
namespace {

using Field = google::protobuf::FieldDescriptor;

// Above any real count of bytes. Sums of such figures stay finite.
constexpr double kLargestFigure = 1e18;
constexpr size_t kReportTextBytes = 1000;

bool IsShare(const Field& field) {
  return field.containing_type() == wire::TimeShares::descriptor() || field.name() == "progress" ||
         field.name() == "queue_fill";
}

// Returns whether it changed anything. A figure that cannot be true is dropped, and so reads as 0.
bool SanitizeFields(google::protobuf::Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<const Field*> present;
  fields.ListFields(message, &present);
  bool changed = false;
  for (const Field* field : present) {
    bool possible = true;
    if (field->cpp_type() == Field::CPPTYPE_MESSAGE && field->is_repeated()) {
      for (int i = 0; i < fields.FieldSize(message, field); ++i)
        changed = SanitizeFields(*fields.MutableRepeatedMessage(&message, field, i)) || changed;
    } else if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
      changed = SanitizeFields(*fields.MutableMessage(&message, field)) || changed;
    } else if (field->cpp_type() == Field::CPPTYPE_DOUBLE) {
      const double figure = fields.GetDouble(message, field);
      possible = figure >= 0 && figure <= (IsShare(*field) ? 1 : kLargestFigure);
    } else if (field->cpp_type() == Field::CPPTYPE_INT64) {
      possible = fields.GetInt64(message, field) >= 0;
    } else if (field->cpp_type() == Field::CPPTYPE_STRING) {
      const std::string text = fields.GetString(message, field);
      const std::string shown = Printable(text, kReportTextBytes);
      fields.SetString(&message, field, shown);
      changed = changed || shown != text;
    }
    if (!possible) fields.ClearField(&message, field);
    changed = changed || !possible;
  }
  return changed;
}

}  // namespace

std::shared_ptr<const std::string> SanitizeReport(std::shared_ptr<const std::string> report) {
  wire::WorkerReport parsed;
  if (report == nullptr || !parsed.ParseFromString(*report)) return nullptr;
  if (!SanitizeFields(parsed)) return report;
  return std::make_shared<const std::string>(parsed.SerializeAsString());
}

}  // namespace feedline
