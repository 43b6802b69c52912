// Strips the types from a cell, without checking them.
"use strict";

const { SourceMap } = require("node:module");
const { requireTool } = require("./modules");
const { sourceMaps } = require("./reports");
const { syntaxErrorAt } = require("./rewrite");

const ts = requireTool("typescript");

const compilerOptions = {
  target: ts.ScriptTarget.ES2022,
  module: ts.ModuleKind.Preserve,
  // In a module, await is allowed at the top level.
  moduleDetection: ts.ModuleDetectionKind.Force,
  // An import that this cell does not use may be for a later one.
  verbatimModuleSyntax: true,
  sourceMap: true,
};

/**
 * @param {string} code
 * @param {string} filename
 * @returns {string}
 */
function toJavaScript(code, filename) {
  const output = ts.transpileModule(code, { compilerOptions, fileName: "cell.ts", reportDiagnostics: true });
  const problem = output.diagnostics.find((/** @type {any} */ diagnostic) => diagnostic.file);
  if (problem) {
    const { line, character } = problem.file.getLineAndCharacterOfPosition(problem.start);
    const message = ts.flattenDiagnosticMessageText(problem.messageText, "\n");
    throw syntaxErrorAt(message, code, filename, { line: line + 1, column: character });
  }
  sourceMaps.set(filename, new SourceMap(JSON.parse(output.sourceMapText)));
  return output.outputText.replace(/\/\/# sourceMappingURL=\S*$/, "");
}

module.exports = { toJavaScript };
