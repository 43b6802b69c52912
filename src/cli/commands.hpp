#pragma once

#include "cli/command.hpp"

// Each adds one subcommand.
namespace cloche::cli {

void AddCp(Program& program);
void AddCreate(Program& program);
void AddDoctor(Program& program);
void AddEnv(Program& program);
void AddExec(Program& program);
void AddFork(Program& program);
void AddHibernate(Program& program);
void AddLs(Program& program);
void AddPause(Program& program);
void AddResume(Program& program);
void AddRm(Program& program);
void AddRun(Program& program);
void AddServe(Program& program);
void AddShell(Program& program);
void AddSnapshot(Program& program);
void AddVars(Program& program);

}  // namespace cloche::cli
