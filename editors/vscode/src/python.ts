// The environment that is selected in the Python extension, which need not be installed.

import { PVSC_EXTENSION_ID, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";

export class SelectedPython implements vscode.Disposable {
  private subscription?: vscode.Disposable;

  constructor(
    private readonly log: vscode.LogOutputChannel,
    private readonly onChange: () => void,
  ) {}

  async interpreter(folder: vscode.Uri | undefined): Promise<string | undefined> {
    if (!vscode.extensions.getExtension(PVSC_EXTENSION_ID)) return undefined;
    try {
      const { environments } = await PythonExtension.api();
      this.subscription ??= environments.onDidChangeActiveEnvironmentPath(this.onChange);
      const selected = await environments.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
      return selected?.executable.uri?.fsPath;
    } catch (error) {
      this.log.warn(`The Python extension did not name its environment: ${error}`);
      return undefined;
    }
  }

  dispose(): void {
    this.subscription?.dispose();
  }
}
