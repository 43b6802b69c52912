// Gives cells both module systems, resolved from the context's folder.
"use strict";

const fs = require("node:fs");
const { Module, createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");

const { process } = globalThis;

const KERNEL_FOLDER = path.dirname(__dirname) + path.sep;
const GLOBAL_PACKAGES = "/usr/local/lib/node_modules";

let lastChecked = Date.now();

/**
 * Loads one of the kernel's own dependencies, whatever NODE_PATH says.
 * @param {string} name
 * @returns {any}
 */
function requireTool(name) {
  const inImage = path.join(GLOBAL_PACKAGES, name);
  return require(fs.existsSync(inImage) ? inImage : name);
}

/** @param {string} file */
function changedAt(file) {
  return fs.statSync(file, { throwIfNoEntry: false })?.ctimeMs ?? Infinity;
}

/** Makes require() run the user's modules again if any has changed, since they may use one another. */
function forgetEditedModules() {
  const own = Object.keys(require.cache).filter(
    (file) => !file.startsWith(KERNEL_FOLDER) && !file.includes("/node_modules/"),
  );
  if (own.some((file) => changedAt(file) >= lastChecked)) for (const file of own) delete require.cache[file];
  lastChecked = Date.now();
}

/**
 * An import() that resolves as it would in that file.
 * @param {string} filename
 * @returns {(specifier: string, options?: object) => Promise<any>}
 */
function importerFor(filename) {
  const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  const load = vm.runInThisContext("(name, options) => import(name, options)", { filename, importModuleDynamically });
  return (specifier, options) => {
    // Node calls this loader experimental, which is nothing that the code could act on.
    const { emitWarning } = process;
    process.emitWarning = () => {};
    try {
      return load(specifier, options);
    } finally {
      process.emitWarning = emitWarning;
    }
  };
}

/** @param {string} filename The file that cells appear to be in. It does not exist. */
function installModuleGlobals(filename) {
  const folder = path.dirname(filename);
  const cellModule = new Module(filename);
  const cellRequire = Object.assign(createRequire(filename), { main: cellModule });
  const importNatively = importerFor(filename);

  /**
   * @param {string | URL} target
   * @param {object} [options]
   */
  async function load(target, options) {
    const specifier = String(target);
    const isPath = /^\.{0,2}\//.test(specifier);
    if (!isPath) {
      try {
        return await importNatively(specifier, options);
      } catch (error) {
        if (Object(error).code !== "ERR_MODULE_NOT_FOUND") throw error;
      }
    }
    // Unlike import, require looks in NODE_PATH and tries file extensions.
    const file = cellRequire.resolve(specifier);
    if (file.endsWith(".json")) return { default: cellRequire(file) };
    return importNatively(pathToFileURL(file).href + (isPath ? `?changed=${changedAt(file)}` : ""), options);
  }

  /**
   * What an import declaration takes its names from.
   * @param {string} specifier
   * @param {string[]} required
   */
  async function loadNames(specifier, required) {
    const namespace = await load(specifier);
    // Node finds only some of a CommonJS module's names by itself.
    const names = { ...Object(namespace.default), ...namespace };
    const missing = required.find((name) => !(name in names));
    if (missing) throw new SyntaxError(`The module '${specifier}' does not provide an export named '${missing}'`);
    return names;
  }

  const meta = { url: pathToFileURL(filename).href, filename, dirname: folder };
  const globals = {
    require: cellRequire,
    module: cellModule,
    exports: cellModule.exports,
    __filename: filename,
    __dirname: folder,
    __cloche: { load, loadNames, meta },
  };
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

module.exports = { KERNEL_FOLDER, forgetEditedModules, installModuleGlobals, requireTool };
