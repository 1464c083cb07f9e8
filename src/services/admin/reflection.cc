#include "services/admin/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "reactor/rpc/method_table.h"
#include "reactor/rpc/served_method.h"
#include "services/admin/methods.h"

namespace feedline {
namespace {

namespace pb = ::google::protobuf;

// A file for each service, and the files of its messages. Immutable.
class DescriptorIndex {
 public:
  explicit DescriptorIndex(const Service& service) {
    std::map<std::string, pb::FileDescriptorProto> files;
    for (const ServedMethod& method : MethodTable::Of(service).served()) {
      const std::vector<std::string> path = absl::StrSplit(method.path, '/');
      if (method.request_type != nullptr && method.response_type != nullptr)
        AddMethod(files[path[1]], path[1], path[2], method);
    }
    for (const auto& [name, file] : files) {
      pool_.BuildFile(file);
      services_.add_service()->set_name(name);
    }
  }

  wire::ReflectionResponse Answer(const wire::ReflectionRequest& request) const {
    wire::ReflectionResponse response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    const pb::FileDescriptor* file =
        request.has_file_by_filename()
            ? pool_.FindFileByName(request.file_by_filename())
            : pool_.FindFileContainingSymbol(request.file_containing_symbol());
    if (request.has_list_services()) {
      *response.mutable_list_services_response() = services_;
    } else if (pool_.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
      response.mutable_all_extension_numbers_response()->set_base_type_name(
          request.all_extension_numbers_of_type());
    } else if (file != nullptr) {
      std::set<const pb::FileDescriptor*> sent;
      AppendWithImports(*file, sent, *response.mutable_file_descriptor_response());
    } else {
      response.mutable_error_response()->set_error_code(
          static_cast<int>(absl::StatusCode::kNotFound));
      response.mutable_error_response()->set_error_message("There is no such file or symbol.");
    }
    return response;
  }

 private:
  static void AppendWithImports(const pb::FileDescriptor& file,
                                std::set<const pb::FileDescriptor*>& sent,
                                wire::ReflectionResponse::Files& files) {
    if (!sent.insert(&file).second) return;
    pb::FileDescriptorProto copy;
    file.CopyTo(&copy);
    files.add_file_descriptor_proto(copy.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i)
      AppendWithImports(*file.dependency(i), sent, files);
  }

  void Import(const pb::FileDescriptor& file) {
    if (pool_.FindFileByName(file.name()) != nullptr) return;
    for (int i = 0; i < file.dependency_count(); ++i) Import(*file.dependency(i));
    pb::FileDescriptorProto copy;
    file.CopyTo(&copy);
    pool_.BuildFile(copy);
  }

  void AddMethod(pb::FileDescriptorProto& file, const std::string& service, const std::string& name,
                 const ServedMethod& served) {
    if (file.service().empty()) {
      file.set_name(service + ".proto");
      file.set_syntax("proto3");
      file.set_package(service.substr(0, service.rfind('.')));
      file.add_service()->set_name(service.substr(service.rfind('.') + 1));
    }
    const auto refer_to = [&](const pb::Descriptor* type) {
      Import(*type->file());
      if (std::ranges::count(file.dependency(), type->file()->name()) == 0)
        file.add_dependency(type->file()->name());
      return absl::StrCat(".", type->full_name());
    };
    pb::MethodDescriptorProto& method = *file.mutable_service(0)->add_method();
    method.set_name(name);
    method.set_input_type(refer_to(served.request_type()));
    method.set_output_type(refer_to(served.response_type()));
    const bool both_stream = served.kind == MethodKind::kBidiStreaming;
    method.set_server_streaming(both_stream || served.kind == MethodKind::kServerStreaming);
    method.set_client_streaming(both_stream || served.kind == MethodKind::kClientStreaming);
  }

  pb::DescriptorPool pool_;
  wire::ReflectionResponse::Services services_;
};

// Reads the next question only once the last answer has left, which bounds both.
void AnswerRequests(const std::shared_ptr<const DescriptorIndex>& index,
                    const StreamReader<wire::ReflectionRequest>& requests,
                    const StreamWriter<wire::ReflectionResponse>& responses) {
  requests.Read([=](const absl::StatusOr<wire::ReflectionRequest>& request) {
    if (request.ok()) {
      responses.Write(index->Answer(*request), [=] { AnswerRequests(index, requests, responses); });
    } else if (absl::IsOutOfRange(request.status())) {
      responses.End();
    }
  });
}

}  // namespace

void AddReflection(Service& service) {
  // The first caller builds it, when every method has been added.
  const auto build = [&service] { return std::make_shared<const DescriptorIndex>(service); };
  const auto handler = [index = std::async(std::launch::deferred, build).share()](
                           const auto& requests, const auto& call) {
    AnswerRequests(index.get(), requests, call);
  };
  service.Handle(methods::kReflect, handler);
  service.Handle(methods::kReflectAlpha, handler);
}

}  // namespace feedline
