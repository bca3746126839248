// Starts `mllint-lsp`, and starts it again when what chose it changes. Every feature is the server's.

import * as vscode from "vscode";
import { LanguageClient } from "vscode-languageclient/node";

import { locate, NotFound, serverEnvironment } from "./locate";
import { SelectedPython } from "./python";

const DOCUMENTS = [
  { scheme: "file", language: "python" },
  { scheme: "untitled", language: "python" },
  // Cells of any language: on save, the editor asks the first cell for the fixes of the whole notebook.
  { scheme: "vscode-notebook-cell" },
];
const STOP_PATIENCE_MS = 10_000;

class Server {
  private client?: LanguageClient;
  private turn = Promise.resolve();
  private waitingRestart?: Promise<void>;
  readonly log = vscode.window.createOutputChannel("mllint", { log: true });
  readonly python = new SelectedPython(this.log, () => this.restart());

  constructor(private readonly ownFolder: string) {}

  /** One event often brings others, such as trust, settings and environment. They share the restart that waits. */
  restart(): Promise<void> {
    return (this.waitingRestart ??= this.inTurn(async () => {
      await this.stop();
      this.waitingRestart = undefined;
      await this.start();
    }));
  }

  close(): Promise<void> {
    return this.inTurn(() => this.stop());
  }

  /** Restarts that overlapped would leave two servers running. */
  private inTurn(work: () => Promise<void>): Promise<void> {
    return (this.turn = this.turn.then(work).catch((error) => void this.complain(error)));
  }

  private async start(): Promise<void> {
    const workspace = vscode.workspace.workspaceFolders ?? [];
    const folders = workspace.map((folder) => folder.uri.fsPath);
    const settings = vscode.workspace.getConfiguration("mllint");
    const trusted = vscode.workspace.isTrusted;
    const command = await locate({
      setting: settings.get("path", ""),
      folders,
      trusted,
      python: () => this.python.interpreter(workspace[0]?.uri),
      searchPath: process.env.PATH ?? "",
    });
    this.log.info(`Starting ${command}`);
    // The shims of pyenv and its like run whatever a file in the working directory names.
    const cwd = (trusted && folders[0]) || this.ownFolder;
    this.client = new LanguageClient(
      "mllint",
      { command, options: { cwd, env: serverEnvironment(process.env, folders) } },
      {
        documentSelector: DOCUMENTS,
        initializationOptions: { debounceMs: settings.get("debounceMs") },
        outputChannel: this.log,
      },
    );
    await this.client.start();
    this.log.info(`mllint ${this.client.initializeResult?.serverInfo?.version} is ready`);
  }

  private async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    // This fails for a server that never came up or does not answer, which must not keep a new one from starting.
    await client?.dispose(STOP_PATIENCE_MS).catch((error) => this.log.warn(`While stopping the server: ${error}`));
  }

  private async complain(error: unknown): Promise<void> {
    const message = error instanceof NotFound ? error.message : `The server did not start: ${error}`;
    this.log.error(message);
    const choice = await vscode.window.showErrorMessage(`mllint: ${message}`, "Try Again", "Settings", "Show Log");
    if (choice === "Try Again") await this.restart();
    if (choice === "Settings") await vscode.commands.executeCommand("workbench.action.openSettings", "mllint.path");
    if (choice === "Show Log") this.log.show();
  }
}

let server: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const own = (server = new Server(context.extensionPath));
  context.subscriptions.push(
    own.log,
    own.python,
    vscode.commands.registerCommand("mllint.restart", () => own.restart()),
    vscode.commands.registerCommand("mllint.showLog", () => own.log.show()),
    vscode.workspace.onDidGrantWorkspaceTrust(() => own.restart()),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("mllint") && own.restart()),
  );
  // Not awaited: the Python extension can be slow to answer, and the commands should work meanwhile.
  void own.restart();
}

export function deactivate(): Promise<void> | undefined {
  return server?.close();
}
