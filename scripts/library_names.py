"""Writes built-in libraries' names.toml from their source: `python scripts/library_names.py SITE_PACKAGES [NAME ...]`.

It holds the other import paths and the signatures of the names that the library's model or hooks know. Nothing is run.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from mllint.libraries import catalogue, draft, hooks
from mllint.source.package import Definition, Package

HEADING = "# Written by scripts/library_names.py from the library's source. Do not edit.\n"


class Library:
    def __init__(self, package: Package) -> None:
        self.package, self.models = package, catalogue.Catalogue()
        [model] = self.models.files(package.name)
        self.exact = {name for name in (*model.entries, *hooks.handles) if name.startswith(f"{package.name}.")}
        self.namespaces = {name.rpartition(".")[0] for name in self.exact}

    def known(self) -> Iterator[tuple[str, Definition]]:
        """Names that are spelled out come before those that fit a pattern, and short ones before long ones."""
        found = []
        for module in self.package.files:
            if self.models.resolve(module) in self.namespaces:
                for name in self.package.names_in(module):
                    canonical = self.models.resolve(f"{module}.{name}")
                    # An inner module also binds what it imports for itself, which only happens to fit a pattern.
                    is_public = canonical == f"{module}.{name}" and not name.startswith("_")
                    if canonical in self.exact or (is_public and self.models.row(canonical)):
                        found.append((canonical not in self.exact, canonical.count("."), canonical, module, name))
        for _, _, canonical, module, name in sorted(found):
            definition = self.package.find(module, name)
            if definition.node is not None:
                yield canonical, definition

    def text(self) -> str:
        aliases: dict[str, str] = {}
        signatures: dict[str, list[str]] = {}
        for canonical, definition in self.known():
            if signatures.get(canonical) and signatures[canonical] != self.package.parameters(definition.node):
                signatures[canonical] = []  # two definitions share the name, as Fabric's and Lightning's `Strategy` do
            if canonical in aliases or canonical in signatures:
                continue
            for path in definition.paths:
                module, _, name = path.rpartition(".")
                spelled = f"{self.models.resolve(module)}.{name}"
                is_taken = spelled in self.exact or spelled in signatures or self.models.canonical(spelled) != spelled
                # What only fits a pattern may have been imported into that namespace from anywhere.
                is_related = canonical in self.exact or canonical.split(".")[-2] in path.split(".")
                if spelled != canonical and is_related and not is_taken and path not in self.package.files:
                    aliases.setdefault(spelled, canonical)
            if row := self.models.row(canonical):
                signatures[canonical] = self.package.parameters(definition.node)
                for member in row.members.values():
                    method = member.name.rpartition(".")[2]
                    if member.name == f"{canonical}.{method}":
                        signatures[member.name] = self.package.parameters(definition.node, method)
        if not aliases and not any(signatures.values()):
            return ""
        return "\n".join([HEADING, draft.alias_section(aliases), draft.signature_section(signatures)])


def main(site_packages: str, *names: str) -> None:
    wanted = [name for name in names or sorted(catalogue.built_in_packages()) if Path(site_packages, name).is_dir()]
    for name in wanted:
        Path(catalogue.FOLDER, name, "names.toml").unlink(missing_ok=True)
    texts = {name: Library(Package(str(Path(site_packages, name)))).text() for name in wanted}
    for name, text in texts.items():
        if text:
            Path(catalogue.FOLDER, name, "names.toml").write_text(text, "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
