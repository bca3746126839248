"""The built-in models against the real libraries: every name exists, and every argument is where its row says."""

import inspect
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

from mllint.libraries import hooks
from mllint.libraries.catalogue import BUILT_IN, built_in, built_in_packages

# This environment lacks them, most because they need another build of torch, JAX or NumPy, or an accelerator.
NOT_INSTALLED = {"distrax", "gym", "numpyro", "objax", "tensorflow_probability", "timm", "torch_xla", "torchvision"}
FOLDERS = sorted({*built_in_packages(), "python"} - NOT_INSTALLED)
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def real(name):
    """The object behind a name, which may be the canonical one of another path. None if there is none."""
    aliases = [pair for file in reversed(BUILT_IN.files(name)) for pair in file.aliases.items() if "*" not in pair[0]]
    others = [path + name.removeprefix(target) for path, target in aliases if f"{name}.".startswith(f"{target}.")]
    for spelling in (name, *others):
        try:
            return resolve_name(spelling)
        except (ImportError, AttributeError, ValueError):
            continue
    return None


def described(folder):
    """Each name that is spelled out, with its row."""
    model = built_in(folder)[0]
    is_own = sys.stdlib_module_names.__contains__ if folder == "python" else folder.__eq__
    names = {*model.entries, *model.arrays, *(name for name in hooks.handles if is_own(name.partition(".")[0]))}
    for name in sorted(names - model.former):
        if "*" not in name and "[" not in name:
            yield name, BUILT_IN.row(name)


def own_members(name, row):
    members = row.members.values() if row else ()
    return [member for member in members if member.name.rpartition(".")[0] == name]


def positional(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    names = [parameter.name for parameter in parameters if parameter.kind in POSITIONAL]
    # A class method behind a descriptor of the library's own still shows the `cls` that the descriptor supplies.
    return [name for name in names if name not in ("self", "cls")]


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_name_exists(folder):
    former, missing = built_in(folder)[0].former, []
    for name, row in described(folder):
        if (found := real(name)) is None:
            missing.append(name)
        # Instances get attributes that their class lacks, and a subclass defines methods that the library only calls.
        called = [member for member in own_members(name, row) if member.action or member.returns or member.consumes]
        missing += [m.name for m in called if m.name not in former and not hasattr(found, m.name.rpartition(".")[2])]
    assert missing == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_argument_is_where_its_row_says(folder):
    wrong = []
    for name, row in described(folder):
        for each, path in [(row, name), *((member, member.name) for member in own_members(name, row))] if row else ():
            parameters = positional(real(path))
            for where in (*each.slots.values(), each.consumes, each.calls, each.returns):
                named = [keyword for keyword in getattr(where, "keywords", ()) if keyword in parameters]
                if named and where.position is not None and where.position not in map(parameters.index, named):
                    wrong.append((path, where, parameters))
    assert wrong == []


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if len(built_in(folder)) > 1])
def test_generated_signatures_are_the_real_ones(folder):
    import_module(folder)
    found = {name: (text.split(), positional(real(name))) for name, text in built_in(folder)[1].signatures.items()}
    compared = {name: pair for name, pair in found.items() if pair[1]}
    assert compared
    assert {name: pair for name, pair in compared.items() if pair[0] != pair[1]} == {}
