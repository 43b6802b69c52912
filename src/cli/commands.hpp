#pragma once

#include <CLI/App.hpp>

// Each adds one subcommand. Its callback throws Error to fail, or CLI::RuntimeError to exit silently with a status.
namespace cloche::cli {

void AddCp(CLI::App& app);
void AddCreate(CLI::App& app);
void AddDoctor(CLI::App& app);
void AddEnv(CLI::App& app);
void AddExec(CLI::App& app);
void AddLs(CLI::App& app);
void AddPause(CLI::App& app);
void AddResume(CLI::App& app);
void AddRm(CLI::App& app);
void AddRun(CLI::App& app);
void AddServe(CLI::App& app);
void AddShell(CLI::App& app);

}  // namespace cloche::cli
