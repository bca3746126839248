import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";

import { locate, serverEnvironment, type Surroundings } from "../src/locate";

const root = mkdtempSync(path.join(tmpdir(), "mllint test "));
after(() => rmSync(root, { recursive: true }));

function install(folder: string): string {
  const program = path.join(root, folder, process.platform === "win32" ? "mllint-lsp.EXE" : "mllint-lsp");
  mkdirSync(path.dirname(program), { recursive: true });
  writeFileSync(program, "", { mode: 0o755 });
  return program;
}

const project = path.join(root, "project");
const inProject = install("project/.venv/bin");
const inEnvironment = install("environment/bin");
const onPath = install("project-tools");
const joined = (...entries: string[]) => entries.join(path.delimiter);
const selecting = (python: string) => async () => path.join(root, python);

function find(changes: Partial<Surroundings>): Promise<string> {
  const usual = { setting: "", folders: [project], trusted: true, searchPath: path.dirname(onPath) };
  return locate({ ...usual, python: selecting("environment/bin/python"), ...changes });
}

test("the setting comes first, then the selected environment, then PATH", async () => {
  assert.equal(await find({ setting: inProject }), inProject);
  assert.equal(await find({}), inEnvironment);
  assert.equal(await find({ python: selecting("bare/bin/python") }), onPath);
  assert.equal(await find({ python: async () => undefined }), onPath);
});

test("scripts are found below the interpreter, where conda puts them on Windows", async () => {
  const program = install("conda/Scripts");
  assert.equal(await find({ python: selecting("conda/python.exe") }), program);
});

test("the setting may be relative to the workspace or the home folder, or a name on PATH", async () => {
  process.env.HOME = process.env.USERPROFILE = root;
  for (const start of ["", "./", "${workspaceFolder}/", "~/project/"]) {
    assert.equal(await find({ setting: `${start}.venv/bin/mllint-lsp` }), inProject);
  }
  assert.equal(await find({ setting: "mllint-lsp" }), onPath);
});

test("a wrong setting is an error, and no other program stands in", async () => {
  await assert.rejects(find({ setting: "bin/missing" }), /mllint\.path names .*missing, which is not a program/);
});

test("without a server, the message says how to install it in the selected environment", async () => {
  const nowhere = find({ python: selecting("bare/bin/python"), searchPath: root });
  await assert.rejects(nowhere, /bare.bin.python -m pip install \." in a clone/);
});

test("an untrusted workspace has no say in which program runs", async () => {
  const untrusted = { trusted: false, python: () => assert.fail("the Python extension was asked") };
  const searchPath = joined(path.dirname(inProject), path.dirname(onPath));
  assert.equal(await find({ ...untrusted, searchPath }), onPath);
  assert.equal(await find({ ...untrusted, setting: inEnvironment }), inEnvironment);
  await assert.rejects(find({ ...untrusted, setting: "${workspaceFolder}/.venv/bin/mllint-lsp" }), /not trusted/);
});

test("a relative entry of PATH is passed over", async () => {
  const searchPath = joined(path.relative(".", path.dirname(inProject)), path.dirname(onPath));
  assert.equal(await find({ python: async () => undefined, searchPath }), onPath);
});

test("the server's import path never holds the workspace", () => {
  const packs = path.join(root, "packs");
  const inherited = { LANG: "C", PYTHONPATH: joined("", ".", "src", project, path.join(project, "src"), packs) };
  assert.deepEqual(serverEnvironment(inherited, [project]), { LANG: "C", PYTHONPATH: packs, PYTHONSAFEPATH: "1" });
});
