#include "agent/run/names.hpp"

#include <gmock/gmock.h>

namespace cloche::agent {
namespace {

using testing::ElementsAre;

json::object Binding(const std::string& name, const std::string& code) {
  return {{"bound", json::object{{name, code}}}};
}

TEST(Names, GoingBackLosesOnlyWhatCameLater) {
  Names names;
  names.Apply(Binding("old", "old = 1"));
  const Names earlier(names.Describe());
  names.Apply(Binding("old", "old = 2"));
  names.Apply(Binding("young", "young = 3"));
  EXPECT_THAT(names.RevertTo(earlier, {.reason = "a crash", .at_ms = 7}), ElementsAre("young"));
  EXPECT_EQ(Serialize(names.Describe()), R"([{"name":"young","code":"young = 3","reason":"a crash","at_ms":7},)"
                                         R"({"name":"old","code":"old = 1"}])");
}

TEST(Names, AKernelCannotMakeThemGrowWithoutBound) {
  Names names;
  for (int index = 0; index < 1000; ++index) names.Apply(Binding("v" + std::to_string(index), std::string(9000, 'c')));
  names.Apply(Binding(std::string(9000, 'n'), ""));
  names.Apply({{"bound", 5}, {"deleted", json::array{1, nullptr}}});
  EXPECT_LT(Serialize(names.Describe()).size(), Names::kBudgetBytes);
  EXPECT_EQ(names.Alive().back(), "v999");
}

}  // namespace
}  // namespace cloche::agent
