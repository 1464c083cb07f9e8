#include "engine/tensorflow/units/cut/traits.h"

#include <ranges>

#include "engine/tensorflow/units/cut/step_reader.h"
#include "units/mix.h"

namespace feedline::tf_units {

bool DropsRemainder(const Chain& chain, const GraphEditor& editor) {
  for (const Step& step : std::views::reverse(chain)) {
    if (step.kind == Kind::kUnbatch || step.kind == Kind::kExpand) break;
    if (step.kind == Kind::kBatch)
      return editor.IntegerArgument(step.node, "drop_remainder").value_or(0) != 0;
    if (step.kind != Kind::kBuckets) continue;
    const tf::FunctionDef& reduce =
        *editor.Function(Attribute(step.node, "reduce_func").func().name());
    return Integer(ProducerIn(reduce, InputOf(*BatchOfWindows(reduce), "drop_remainder")))
               .value_or(0) != 0;
  }
  return false;
}

void DescribeLayout(Cut& cut) {
  UnitPlan& plan = cut.plan;
  const auto describe = [&plan](const Step& step) {
    plan.records_draw |= step.effects.draws;
    if (step.kind == Kind::kExpand) plan.layout = Mix(plan.layout, step.count);
    if (step.seeds.has_value()) plan.layout = Mix(plan.layout, step.seeds->seed, step.seeds->seed2);
  };
  for (Cut::Input& input : cut.inputs) {
    EachStep(input.source, describe);
    for (Step& step : input.body) EachStep(step, describe);
  }
}

}  // namespace feedline::tf_units
