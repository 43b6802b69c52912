#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "agent/core/quota.hpp"
#include "agent/sudo/options.hpp"
#include "agent/sudo/protocol.hpp"
#include "agent/system/settings.hpp"
#include "agent/system/spawner.hpp"
#include "support.hpp"

namespace cloche::agent {
namespace {

using testing::ElementsAre;
using Action = sudo::Options::Action;

const Accounts kAccounts(
    "root:x:0:0:root:/root:/bin/bash\nbroken line\nuser:x:1000:1000::/home/user:\nunset:x:4294967295:1::/:/bin/sh\n",
    "user:x:1000:\nstaff:x:50:other,user\nusers:x:100:username\n");

TEST(Accounts, FindAUsersGroupsAndSkipWhatIsMalformed) {
  const User user = kAccounts.Find("user").value();
  EXPECT_EQ(std::tuple(user.uid, user.home, user.shell), std::tuple(1000, "/home/user", "/bin/sh"));
  EXPECT_THAT(user.groups, ElementsAre(1000, 50));
  EXPECT_FALSE(kAccounts.Find("unset"));
  EXPECT_EQ(kAccounts.GroupName(50), "staff");
  EXPECT_EQ(kAccounts.UserName(7), "7");
}

TEST(Settings, RootIsRefusedByNameOfTheOptionUntilAllowed) {
  Settings settings({});
  EXPECT_EQ(settings.Admit("user", kAccounts).uid, 1000);
  EXPECT_EQ(CodeOf([&] { std::ignore = settings.Admit("stranger", kAccounts); }), Code::kUnauthenticated);
  EXPECT_THAT([&] { std::ignore = settings.Admit("root", kAccounts); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("cloche.root")));
  settings.Configure({}, true);
  EXPECT_EQ(settings.Admit("root", kAccounts).uid, 0);
}

TEST(Settings, TheSandboxsVariablesGoOverTheImagesAndOnlyUserGetsItsCaches) {
  Settings settings(ParseEnvironment("# note=1\nPATH=/var/local/user/bin\nA=x=y\nB=image\nCACHE=/var/cache/user\n"));
  settings.Configure({{"B", "sandbox"}, {"LOGNAME", "chosen"}}, true);
  const StringMap expected{{"PATH", "/var/local/user/bin"},
                           {"A", "x=y"},
                           {"B", "sandbox"},
                           {"HOME", "/root"},
                           {"USER", "root"},
                           {"LOGNAME", "chosen"}};
  EXPECT_EQ(settings.EnvironmentFor(kAccounts.Find("root").value()), expected);
  EXPECT_EQ(settings.EnvironmentFor(kAccounts.Find("user").value()).at("CACHE"), "/var/cache/user");
}

TEST(Settings, ANameThatNoEnvironmentCanHoldIsRefused) {
  const json::object request{{"env", json::object{{"A=B", "c"}}}};
  EXPECT_EQ(CodeOf([&] { EnvironmentIn(Fields(request)); }), Code::kInvalidArgument);
}

TEST(Spawner, OnlyABareNameIsSearchedFor) {
  EXPECT_THAT(ProgramCandidates("ls", "/a::/b/"), ElementsAre("/a/ls", "/b/ls"));
  EXPECT_THAT(ProgramCandidates("./ls", "/a"), ElementsAre("./ls"));
}

TEST(Quota, AShareCountsUntilItIsDropped) {
  Quota quota(1, "things");
  Quota::Share share = quota.Take();
  EXPECT_EQ(CodeOf([&] { std::ignore = quota.Take(); }), Code::kResourceExhausted);
  share.reset();
  EXPECT_TRUE(quota.Take());
}

sudo::Options Parse(const std::vector<std::string>& arguments) { return sudo::ParseOptions(arguments); }

TEST(SudoOptions, EndAtTheCommand) {
  const auto options = Parse({"-nEHu", "guest", "A=1=2", "-S", "env", "-i", "B=2"});
  EXPECT_EQ(options.user, "guest");
  EXPECT_TRUE(options.keep_environment && options.set_home && !options.login);
  EXPECT_EQ(options.assignments, (StringMap{{"A", "1=2"}}));
  EXPECT_THAT(options.command, ElementsAre("env", "-i", "B=2"));
  EXPECT_THAT(Parse({"--", "-x"}).command, ElementsAre("-x"));
  EXPECT_THAT(Parse({"./a=b"}).command, ElementsAre("./a=b"));
}

TEST(SudoOptions, TakeValuesInEveryForm) {
  for (const auto& options :
       {Parse({"-uguest", "id"}), Parse({"--user=guest", "id"}), Parse({"--user", "guest", "id"})}) {
    EXPECT_EQ(options.user, "guest");
  }
  const auto listed = Parse({"--preserve-env=A,B", "id"});
  EXPECT_THAT(listed.kept_variables, ElementsAre("A", "B"));
  EXPECT_FALSE(listed.keep_environment);
}

TEST(SudoOptions, SomeNeedNoCommand) {
  EXPECT_EQ(Parse({"-v"}).action, Action::kValidate);
  EXPECT_EQ(Parse({"-k"}).action, Action::kForget);
  EXPECT_EQ(Parse({"-k", "id"}).action, Action::kRun);
  EXPECT_TRUE(Parse({"-i"}).login);
}

TEST(SudoOptions, WhatIsUnknownOrIncompleteIsRefused) {
  using Words = std::vector<std::string>;
  for (const Words& words :
       {Words{}, Words{"-u"}, Words{"-b", "id"}, Words{"--edit", "f"}, Words{"-is"}, Words{"A=1"}}) {
    EXPECT_EQ(CodeOf([&] { Parse(words); }), Code::kInvalidArgument) << testing::PrintToString(words);
  }
}

TEST(SudoOptions, AShellLineKeepsWordsApartAndLeavesVariablesToTheShell) {
  const std::vector<std::string> command{"echo", "a \"b\"; `c`", "", "$HOME"};
  EXPECT_EQ(sudo::ShellLine(command), R"("echo" "a \"b\"; \`c\`" "" "$HOME")");
}

RC_GTEST_PROP(SudoProtocol, ARequestSurvivesTheTrip,
              (std::string cwd, bool terminal, std::vector<std::string> arguments,
               std::vector<std::string> variables)) {
  const sudo::Request request{cwd, terminal, arguments, variables};
  RC_ASSERT(sudo::Decode(sudo::Encode(request)) == request);
}

RC_GTEST_PROP(SudoProtocol, AnyBytesAreRefusedOrDecodedWhole, ()) {
  const auto bytes = *rc::gen::container<std::string>(rc::gen::element('\0', '\0', '1', '9', '-', 'x'));
  const auto request = sudo::Decode(bytes);
  if (!request) return;
  RC_ASSERT(3 + std::ssize(request->arguments) + std::ssize(request->environment) == std::ranges::count(bytes, '\0'));
}

}  // namespace
}  // namespace cloche::agent
