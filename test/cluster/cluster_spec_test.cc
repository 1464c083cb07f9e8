#include "cluster/cluster_spec.h"

#include <string>
#include <utility>

#include "cluster/cluster_json.h"
#include "support/testing.h"

namespace feedline {
namespace {

ClusterSpec ThreeJobs() {
  return {
      {"dispatcher", {"a:5050"}}, {"data_worker", {"c:5051", "b:5051"}}, {"ps", {"[::1]:2222"}}};
}

TEST(ClusterSpecTest, ReadsTfJobsAsPeopleTypeThem) {
  for (const char* text :
       {"dispatcher|a:5050,data_worker|c:5051;b:5051,ps|[::1]:2222",
        " PS | [::1]:2222 ,\r\n Data_Worker|C:05051 ;\tb:5051, Dispatcher|GRPC://a:5050\r\n"})
    EXPECT_EQ(Must(ParseTfJobs(text)), ThreeJobs()) << text;
}

TEST(ClusterSpecTest, PointsAtTheFaultInTfJobs) {
  for (const auto& [text, phrase] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "Entry 1 is ''"},
           {"ps|a:1,b:2", "Entry 2 is 'b:2'"},
           {"ps|a:1;worker|b:2", "Put ',' between jobs"},
           {"|a:1", "'' cannot name a job"},
           {"data-worker|a:1", "'data-worker' cannot name a job"},
           {"ps|a:1;;b:2", "ps 1 is ''"},
           {"ps|a:1;b", "ps 1 is 'b', but it has no port"},
           {"ps|a:0", "from 1 to 65535"},
           {"ps|a\n\"b:1", "is 'a\\n\\\"b:1'"},
           {"ps|a\"b:1", "no host's name"},
           {"ps|0.0.0.0:1", "wildcard"},
           {"ps|" + std::string(1000, 'a') + ":1", "a...', but"},
           {"Feed|a:1,feed|b:1", "'feed' appears twice"},
           {"ps|a:1,worker|b:1;A:01", "a:1 is given to both ps 0 and worker 1"},
           {"dispatcher|a:1;b:1", "Give it one"}})
    EXPECT_TRUE(Fails(ParseTfJobs(text), Code::kInvalidArgument, phrase)) << text;
}

TEST(ClusterSpecTest, FindsATaskOrSaysWhatThereIs) {
  const ClusterSpec spec = Must(ParseTfJobs("Trainer|a:1;b:1,ps|c:1"));
  EXPECT_EQ(Must(FindTask(spec, {" trainer", 1})).ToString(), "Trainer 1");
  EXPECT_TRUE(Fails(FindTask(spec, {"chief"}), Code::kInvalidArgument, "are: Trainer, ps"));
  EXPECT_TRUE(Fails(FindTask(spec, {"Trainer", 2}), Code::kInvalidArgument, "from 0 to 1"));
  EXPECT_TRUE(Fails(FindTask(spec, {"ps", -1}), Code::kInvalidArgument, "no task -1"));
}

TEST(ClusterSpecTest, PrefersTheJobThatIsSpeltAsAsked) {
  EXPECT_EQ(Must(FindTask({{"Feed", {"a:1"}}, {"feed", {"b:1"}}}, {"feed"})).job, "feed");
}

TEST(ClusterSpecTest, LeavesOutAJobOfNoTasks) {
  EXPECT_EQ(Must(CheckJobSizes({{"ps", 0}, {"worker", 2}})), (JobSizes{{"worker", 2}}));
  EXPECT_TRUE(Fails(CheckJobSizes({{"ps", 0}}), Code::kInvalidArgument, "has 0 tasks"));
  EXPECT_EQ(Must(ParseTfConfig(R"({"ps": [], "worker": ["a:1"]})")).cluster,
            (ClusterSpec{{"worker", {"a:1"}}}));
}

TEST(ClusterJsonTest, ReadsABareMapAndATfConfig) {
  const std::string map = FormatClusterSpec(ThreeJobs());
  EXPECT_EQ(Must(ParseTfConfig(map)).cluster, ThreeJobs());
  EXPECT_EQ(Must(ParseTfConfig(map)).task.job, "");
  for (const char* task : {R"({"type": "ps", "index": 3})", R"({"type": "ps", "index": 3.0})",
                           R"({"Index": " 3", "TYPE": "ps"})"}) {
    const TfConfig config =
        Must(ParseTfConfig("\xEF\xBB\xBF{\r\n\t\"Cluster\" : " + map +
                           R"(, "environment": "cloud", "task":)" + task + "}"));
    EXPECT_EQ(config.cluster, ThreeJobs());
    EXPECT_EQ(config.task.ToString(), "ps 3");
  }
  EXPECT_TRUE(Must(ParseTfConfig(R"({"cluster": ["a:1"]})")).cluster.contains("cluster"));
}

TEST(ClusterJsonTest, PointsAtTheFault) {
  for (const auto& [text, phrase] : std::initializer_list<std::pair<std::string, const char*>>{
           {"{\n'ps': []}", "line 2, column 1"},
           {"\xFF\xFE{", "UTF-8"},
           {"1e999", "not JSON"},
           {std::string(100'000, '[') + std::string(100'000, ']'), "is a JSON array"},
           {"{}", "no jobs"},
           {R"({"ps": ["a:1"], "ps": ["b:1"]})", "'ps' appears twice"},
           {R"({"ps": "a:1"})", "'ps' is a JSON string, but must be a list"},
           {R"({"ps": []})", "has 0 tasks"},
           {R"({"ps": ["a:1", 2]})", "Task 1 of the job 'ps' is a JSON number"},
           {R"({"task": {"type": "ps"}})", "'cluster' is a JSON null"},
           {R"({"cluster": {"ps": ["a:1"]}, "task": "ps"})", "'task' is a JSON string"},
           {R"({"cluster": {"ps": ["a:1"]}, "task": {"index": 0.5}})", "index is '0.5'"},
           {R"({"cluster": {"ps": ["a:1"]}, "rpc_layer": "grpc+verbs"})", "rpc_layer"}})
    EXPECT_TRUE(Fails(ParseTfConfig(text), Code::kInvalidArgument, phrase)) << phrase;
}

TEST(ClusterJsonTest, TfConfigLeavesOutFeedlinesJobs) {
  EXPECT_EQ(Must(FormatTfConfig(ThreeJobs(), {"PS", 0})),
            R"({"cluster":{"ps":["[::1]:2222"]},"task":{"index":0,"type":"ps"}})");
  EXPECT_TRUE(
      Fails(FormatTfConfig(ThreeJobs(), {"data_worker"}), Code::kInvalidArgument, "no TF_CONFIG"));
}

}  // namespace
}  // namespace feedline
