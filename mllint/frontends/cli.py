"""The `mllint` command: its flags, and its exit codes."""

import gc
import os
import sys
from typing import Any, NoReturn

import click

import mllint
from mllint.engine.settings import SettingsError, SettingsFinder
from mllint.frontends import console
from mllint.frontends.invocation import Invocation, Options
from mllint.report import FORMATS
from mllint.report.terminal import printable
from mllint.source import collector, spacing

_INTERRUPTED = 130
_LIST_SETTINGS = ("select", "extend_select", "ignore", "extend_ignore", "per_file_ignores", "exclude", "extend_exclude")
_OTHER_SETTINGS = (
    "min_severity", "fail_on", "preview", "force_exclude", "respect_gitignore", "disable_noqa", "unsafe_fixes",
    "baseline",
)  # fmt: skip


def _job_count(context: click.Context, parameter: click.Parameter, value: str) -> int | None:
    if value != "auto" and not value.isdecimal():
        raise click.BadParameter(f"{value!r} is neither a number nor `auto`")
    return None if value == "auto" else int(value) or None


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Exit codes: 0 nothing reported at the --fail-on level, 1 findings, 2 a bad flag or setting.",
)
@click.argument("paths", nargs=-1)
@click.option("--select", metavar="RULES", multiple=True, help="Run only these rules: codes, prefixes or names.")
@click.option("--extend-select", metavar="RULES", multiple=True, help="Run these rules too.")
@click.option("--ignore", metavar="RULES", multiple=True, help="Skip these rules, replacing the setting.")
@click.option("--extend-ignore", metavar="RULES", multiple=True, help="Skip these rules too.")
@click.option("--per-file-ignores", metavar="PATTERN:RULES", multiple=True, help="Skip rules in matching files.")
@click.option("--min-severity", metavar="[error|warning|note]", help="Report nothing less severe.")
@click.option("--preview/--no-preview", default=None, help="Also report the rules and forms that are in preview.")
@click.option("--disable-noqa", is_flag=True, default=None, help="Disregard suppression comments.")
@click.option("--baseline", metavar="FILE", help="Report only findings that are not in this baseline.")
@click.option("--write-baseline", metavar="FILE", help="Record the current findings as accepted.")
@click.option("--exclude", metavar="PATTERNS", multiple=True, help="Skip these paths, replacing the defaults.")
@click.option("--extend-exclude", metavar="PATTERNS", multiple=True, help="Skip these paths too.")
@click.option("--force-exclude/--no-force-exclude", default=None, help="Apply exclusions to the paths given, too.")
@click.option("--respect-gitignore/--no-respect-gitignore", default=None, help="Skip what git ignores (the default).")
@click.option(
    "--stdin-display-name", "--stdin-filename", metavar="PATH", help="The path that standard input stands for."
)
@click.option("--fix", is_flag=True, help="Apply safe fixes, and report what is left.")
@click.option("--unsafe-fixes/--no-unsafe-fixes", default=None, help="Include fixes that may change behaviour.")
@click.option("--diff", is_flag=True, help="Print the fixes as a diff, and write nothing.")
@click.option("--coverage", is_flag=True, help="Print what was understood of each training loop, not the findings.")
@click.option("--format", "--output-format", type=click.Choice(FORMATS), help="Default: full on a terminal, else text.")
@click.option("-o", "--output-file", metavar="FILE", help="Write the report to a file.")
@click.option("--show-source", is_flag=True, help="In the text format, show each finding's line.")
@click.option("--statistics", is_flag=True, help="Also print the number of findings of each rule.")
@click.option("--count", "show_count", is_flag=True, help="Also print the total number of findings.")
@click.option("-q", "--quiet", is_flag=True, help="Print findings only: no summary or progress.")
@click.option("--fail-on", metavar="[error|warning|note]", help="Exit 1 only for this or worse. Default: note.")
@click.option("--exit-zero", is_flag=True, help="Exit 0 even when there are findings.")
@click.option("-j", "--jobs", metavar="N", default="auto", callback=_job_count, help="Worker processes. Default: auto.")
@click.option("--config", metavar="FILE", help="Use this TOML file's settings for every path.")
@click.option("--isolated", is_flag=True, help="Read no settings file.")
@click.option("--no-cache", is_flag=True, envvar="MLLINT_NO_CACHE", help="Neither read nor write the cache.")
@click.option("--cache-dir", metavar="FOLDER", envvar="MLLINT_CACHE_DIR", help="Where to keep the cache.")
@click.option("--explain", metavar="RULE", help="Describe one rule, with examples, and exit.")
@click.option("--list-rules", is_flag=True, help="List every rule and exit.")
@click.option("--draft-library", metavar="PACKAGE_FOLDER", help="Print a draft of a library's model and exit.")
@click.version_option(mllint.__version__, message="mllint %(version)s")
def command(
    explain: str | None, list_rules: bool, draft_library: str | None, config: str | None, isolated: bool, **flags: Any
) -> NoReturn:
    """Find footguns in PyTorch, JAX and TensorFlow training code.

    PATHS are Python files, notebooks or folders. The default is `.`, and `-` is standard input.
    """
    overrides = {key: ",".join(given) for key in _LIST_SETTINGS if (given := flags.pop(key))}
    overrides |= {key: flags.pop(key) for key in _OTHER_SETTINGS}
    options = Options(**flags)
    _check_combination(options, config is not None and isolated)
    try:
        if explain is not None or list_rules:
            console.write(sys.stdout, _describe_rules(explain))
            sys.exit(0)
        finder = SettingsFinder(overrides, config=config, isolated=isolated, use_baseline=not options.write_baseline)
        if draft_library is not None:
            _print_draft(draft_library, finder)
            sys.exit(0)
        invocation = Invocation(options, finder)
        click.get_current_context().ensure_object(list).append(invocation)  # see `main`
        sys.exit(invocation.run())
    except SettingsError as error:
        console.write(sys.stderr, f"mllint: error: {printable(str(error))}\n")
        sys.exit(2)
    except KeyboardInterrupt:
        console.write(sys.stderr, "mllint: interrupted\n")
        sys.exit(_INTERRUPTED)


def _check_combination(options: Options, config_and_isolated: bool) -> None:
    if config_and_isolated:
        raise click.UsageError("--config and --isolated cannot be used together")
    if options.write_baseline and (options.fix or options.diff):
        raise click.UsageError("--write-baseline cannot be used with --fix or --diff")
    if options.coverage and (options.fix or options.diff or options.write_baseline):
        raise click.UsageError("--coverage cannot be used with --fix, --diff or --write-baseline")
    if options.coverage and options.format not in (None, "text", "full", "json"):
        raise click.UsageError(f"--coverage has no {options.format} format: use text or json")
    if "-" in options.paths and len(options.paths) > 1:
        raise click.UsageError("`-` (standard input) cannot be used with other paths")


def _describe_rules(wanted: str | None) -> str:
    from mllint.engine.registry import all_rules, find_rule
    from mllint.engine.selection import unknown_rule
    from mllint.report.explain import explain, list_rules

    if wanted is None:
        return list_rules(all_rules())
    rule = find_rule(wanted)
    if rule is None:
        raise SettingsError(unknown_rule(wanted, all_rules()))
    return explain(rule)


def _print_draft(folder: str, finder: SettingsFinder) -> None:
    from mllint.engine.models import own_catalogue
    from mllint.libraries.catalogue import BUILT_IN
    from mllint.libraries.draft import draft
    from mllint.source.package import Package

    package = Package(folder)
    if not package.files or not package.name.isidentifier():
        raise SettingsError(f"--draft-library: {folder} is not the folder of a Python package")
    console.write(sys.stdout, draft(package, own_catalogue(finder.for_path(".")) or BUILT_IN))
    for path, reason in package.unreadable.items():
        console.write(sys.stderr, f"mllint: left out {printable(path)}: {printable(reason)}\n")


def main() -> None:
    collector.take_over()
    spacing.allow_sharing()
    never_freed: list[object] = []
    never_freed.append(never_freed)
    try:
        command(prog_name="mllint", obj=never_freed)
    except SystemExit as end:
        if end.code == _INTERRUPTED:  # a thread may be inside the native parser, which cannot survive a shutdown
            os._exit(_INTERRUPTED)
        raise
    finally:
        gc.freeze()  # a frozen cycle is never freed, so the exit does not wait for every tree to be taken apart
