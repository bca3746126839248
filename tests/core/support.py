"""Analyses a few lines. `print("label", ...)` marks a site, and hands the test the values that follow the label."""

from textwrap import dedent

from mllint.queries.module import Module
from mllint.source.locate import Locator
from mllint.source.project import Imports, Project


class Analysis:
    def __init__(self, code, path="/nowhere/example.py"):
        project = Project(Locator())
        self.imports = Imports(project)
        self.module = Module(project.tree(str(path), dedent(code)), self.imports)

    def sites(self, label):
        return [call for call in self.module.calls_to("builtins.print") if call.args[0].constant == label]

    def __getitem__(self, label):
        return self.sites(label)[0]

    def value(self, label):
        return self[label].args[1]
