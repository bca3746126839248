"""Drafts a model from a package's source: re-exports, subclasses of known bases, and signatures."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from astroid import nodes

from mllint.libraries.catalogue import Catalogue
from mllint.source.package import Package


def draft(package: Package, catalogue: Catalogue) -> str:
    """Each class and function goes by its shortest public path."""
    paths: dict[Any, set[str]] = defaultdict(set)
    for module in package.files:
        for name in sorted(package.names_in(module)):
            found = package.find(module, name)
            if found.node is not None and not name.startswith("_"):
                paths[found.node].update(found.paths)
    names = {node: min(found, key=_publicity) for node, found in paths.items()}
    aliases = {path: names[node] for node, found in paths.items() for path in found if path != names[node]}
    signatures, classes = {}, []
    for node, name in sorted(names.items(), key=lambda pair: pair[1]):
        signatures[name] = package.parameters(node)
        if isinstance(node, nodes.ClassDef):
            known = (base.paths[-1] for base in package.bases(node) if catalogue.base_class(base.paths[-1]))
            if base := next(known, None):
                classes.append(f"[class.{_quoted(name)}]\nbase = {_quoted(catalogue.resolve(base))}\n")
            methods = (method for method in node.locals if not method.startswith("_"))
            signatures.update((f"{name}.{method}", package.parameters(node, method)) for method in methods)
    heading = (
        f"# A draft of a model of `{package.name}`, from its source. Add rows for what its functions and methods do.\n"
    )
    return "\n".join([heading, alias_section(aliases), *classes, signature_section(signatures)])


def _publicity(path: str) -> tuple[bool, int, str]:
    return "._" in path, path.count("."), path


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _braced(names: list[str]) -> str:
    return names[0] if len(names) == 1 else "{" + ",".join(names) + "}"


def alias_section(aliases: Mapping[str, str]) -> str:
    """Names that move together from one module to another share a line."""
    moves: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, target in sorted(aliases.items()):
        (module, _, name), (home, _, target_name) = path.rpartition("."), target.rpartition(".")
        moves[module, f"{home}.*" if name == target_name else target].append(name)
    lines = (
        f"{_quoted(f'{module}.{_braced(names)}')} = {_quoted(target)}\n" for (module, target), names in moves.items()
    )
    return "[aliases]\n" + "".join(lines)


def signature_section(signatures: Mapping[str, list[str]]) -> str:
    shared: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, parameters in sorted(signatures.items()):
        if parameters:
            module, _, name = path.rpartition(".")
            shared[module, " ".join(parameters)].append(name)
    lines = (f"{_quoted(f'{module}.{_braced(names)}')} = {_quoted(text)}\n" for (module, text), names in shared.items())
    return "[signatures]\n" + "".join(lines)
