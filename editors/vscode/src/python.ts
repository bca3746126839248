// The environment that is selected in the Python extension, which need not be installed.

import { PVSC_EXTENSION_ID, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";

export class SelectedPython implements vscode.Disposable {
  private subscription?: vscode.Disposable;
  // It can arrive later: when it is installed, or a moment after the workspace becomes trusted.
  private readonly arrival = vscode.extensions.onDidChange(() => {
    if (!this.subscription && vscode.extensions.getExtension(PVSC_EXTENSION_ID)) this.onChange();
  });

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
    this.arrival.dispose();
    this.subscription?.dispose();
  }
}
