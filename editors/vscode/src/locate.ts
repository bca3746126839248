// Which program to start, and with what environment. Free of the editor's API, so that plain Node can test it.

import { homedir } from "node:os";
import path from "node:path";
import which from "which";

const PROGRAM = "mllint-lsp";

export interface Surroundings {
  /** The value of `mllint.path`. */
  setting: string;
  folders: readonly string[];
  trusted: boolean;
  /** The interpreter of the selected Python environment. */
  python: () => Promise<string | undefined>;
  searchPath: string;
}

export class NotFound extends Error {}

export async function locate(around: Surroundings): Promise<string> {
  const setting = around.setting.trim();
  if (setting) {
    const named = expand(setting, around.folders[0]);
    const program = await search(named, around.searchPath, around);
    if (program) return program;
    const reason =
      !around.trusted && isInside(named, around.folders)
        ? "is inside a workspace that is not trusted"
        : "is not a program";
    throw new NotFound(`The setting mllint.path names ${named}, which ${reason}.`);
  }
  // A workspace can select its own interpreter.
  const python = around.trusted ? await around.python() : undefined;
  const searchPath = [...(python ? scriptFolders(python) : []), around.searchPath].join(path.delimiter);
  const program = await search(PROGRAM, searchPath, around);
  if (program) return program;
  throw new NotFound(
    `${PROGRAM} is not ${python ? `in the environment of ${python}, nor ` : ""}on PATH. ` +
      (around.trusted ? "" : "The workspace is not trusted, so its Python environment is left out. ") +
      `Run "${python ?? "python3"} -m pip install ." in a clone of mllint's repository, or set mllint.path. ` +
      `The package "mllint" on PyPI is another project.`,
  );
}

/** With the workspace on Python's import path, a project's own `signal.py` would run in place of the library's. */
export function serverEnvironment(inherited: NodeJS.ProcessEnv, folders: readonly string[]): NodeJS.ProcessEnv {
  const entries = (inherited.PYTHONPATH ?? "").split(path.delimiter);
  const kept = entries.filter((entry) => path.isAbsolute(entry) && !isInside(entry, folders));
  return { ...inherited, PYTHONPATH: kept.join(path.delimiter), PYTHONSAFEPATH: "1" };
}

async function search(name: string, searchPath: string, around: Surroundings): Promise<string | undefined> {
  const programs = (await which(name, { path: searchPath, all: true, nothrow: true })) ?? [];
  return programs.find((found) => path.isAbsolute(found) && (around.trusted || !isInside(found, around.folders)));
}

/** A bare name stays as it is, to be looked for on PATH. */
function expand(setting: string, folder = homedir()): string {
  const named = setting.replace(/^~(?=[\\/])/, () => homedir()).replace("${workspaceFolder}", () => folder);
  return /[\\/]/.test(named) ? path.resolve(folder, named) : named;
}

/** On Windows, the interpreter of a conda or system environment is one level above its scripts. */
function scriptFolders(python: string): string[] {
  return path.isAbsolute(python) ? [path.dirname(python), path.join(path.dirname(python), "Scripts")] : [];
}

function isInside(file: string, folders: readonly string[]): boolean {
  const routes = path.isAbsolute(file) ? folders.map((folder) => path.relative(folder, file)) : [];
  return routes.some((route) => route.split(path.sep)[0] !== ".." && !path.isAbsolute(route));
}
