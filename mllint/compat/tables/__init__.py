"""The library tables that 0.1.0 exported, frozen. Nothing in mllint reads them: see `mllint.libraries`."""
