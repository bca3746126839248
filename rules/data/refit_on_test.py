from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Container, Finding, Module, Op, Patch, Premise, Severity, Value, codemods, flow, rule
from mllint.domain.rows import Action
from mllint.queries.module import remembered

from . import _splits


@rule("MLL832", "refit-on-test", Severity.ERROR, needs={"sklearn"})
def check(module: Module) -> Iterator[Finding]:
    """A scaler, projection or vectorizer is fitted again on the held-out part.

    The model learned from features that the first fit defined. A second fit defines others: a PCA that is refitted on
    the test rows takes accuracy from 0.95 to 0.41, and a scaler costs about a point.

    Bad:
    ```python
    from sklearn.decomposition import PCA
    from sklearn.model_selection import train_test_split

    def score(model, X, y):
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        pca = PCA(10)
        model.fit(pca.fit_transform(X_train), y_train)
        return model.score(pca.fit_transform(X_test), y_test)
    ```

    Good:
    ```python
    from sklearn.decomposition import PCA
    from sklearn.model_selection import train_test_split

    def score(model, X, y):
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        pca = PCA(10)
        model.fit(pca.fit_transform(X_train), y_train)
        return model.score(pca.transform(X_test), y_test)
    ```

    Not reported: transformers that learn nothing, such as `Normalizer`; a new fit for each fold's training rows; inputs
    and targets that are scaled apart; results that are only plotted; a split that is known only by its names.

    Fix: unsafe; calls `transform`, when the same object was last fitted on the training part.
    """
    for second, pair in _fits_on(module, held_out=True):
        firsts = [fit for fit, other in _fits_on(module, held_out=False) if other == pair and _are_alike(fit, second)]
        for first in firsts[-1:]:
            trained = {model for output in _outputs(module, first) for model, _ in _splits.model_uses(module, output)}
            uses = (use for output in _outputs(module, second) for use in _splits.model_uses(module, output))
            if use := next((call for model, call in uses if model in trained), None):
                yield Finding(
                    second,
                    f"`{second.title}` is fitted on held-out rows, so the model's features change their meaning",
                    "call `transform` on the object that was fitted on the training part",
                    because=[
                        Premise("the rows are split here", True, at=pair.split),
                        Premise("this fit defines the model's features", not first.excludes(second), at=first),
                    ],
                    harm=(use, "the model is given the refitted features"),
                    fix=partial(_only_transform, module, first, second),
                    cause=pair.split,
                )


@remembered
def _fits(module: Module) -> list[tuple[Call, _splits.Pair, bool]]:
    """Each fit on just one part of a split, and whether that is the held-out part."""
    parts = {
        part: pair for pair in (*_splits.pairs(module), *_slices(module)) for part in (pair.training, pair.held_out)
    }
    found = []
    for fit in module.events(Action.FIT_TRANSFORMER) if parts else ():
        rows = fit.slot("data")
        sources = [part for part in flow.sources(rows, stop=parts.__contains__) if part in parts] if rows else []
        # A fold's rows are picked from a table that may itself be a part of an earlier split.
        latest = max((parts[part].split.time for part in sources), default=0)
        sources = [part for part in sources if parts[part].split.time == latest]
        if len(sources) == 1:
            found.append((fit, parts[sources[0]], sources[0] is parts[sources[0]].held_out))
    return found


def _slices(module: Module) -> Iterator[_splits.Pair]:
    """`rows[:n]` and `rows[n:]`, among what transformers are fitted on."""
    given = (rows for fit in module.events(Action.FIT_TRANSFORMER) if (rows := fit.slot("data")))
    heads: dict[tuple[object, str], Value] = {}
    for part in sorted(flow.reaching((rows, None) for rows in given), key=lambda part: part.time):
        index = part.inputs[1] if part.op is Op.ITEM else None
        index = index.items[0] if type(index) is Container and index.items else index
        if index is not None and index.op is Op.SLICE:
            (start, stop, _), table = index.inputs, part.inputs[0].identity
            if start.constant is None and stop.constant is not None:
                heads[table, stop.label] = part
            elif stop.constant is None and (head := heads.get((table, start.label))):
                yield _splits.Pair(part, head, part)


def _fits_on(module: Module, *, held_out: bool) -> Iterator[tuple[Call, _splits.Pair]]:
    return ((fit, pair) for fit, pair, is_held_out in _fits(module) if is_held_out is held_out)


def _are_alike(first: Call, second: Call) -> bool:
    one, other = first.receiver, second.receiver
    return one is not None and other is not None and one.name == other.name


def _next_fit(module: Module, fit: Call) -> Call | None:
    later = flow.on_from(module.events(Action.FIT_TRANSFORMER), fit.time)
    return next((call for call in later if call.receiver is fit.receiver), None)


def _outputs(module: Module, fit: Call) -> list[Value]:
    """What the transformer gives until it is fitted again."""
    following = _next_fit(module, fit)
    calls = flow.on_from(flow.calls_on(module, fit.receiver, "transform"), fit.time) if fit.receiver else ()
    outputs = [call.result for call in calls if following is None or call.time < following.time]
    outputs += [] if fit.result is fit.receiver else [fit.result]
    columns = (write for output in outputs for write in flow.stores(module, output) if write.kind == "item")
    return [*outputs, *(write.owner.holder for write in columns if isinstance(write.owner, Value))]


def _only_transform(module: Module, first: Call, second: Call) -> Patch | None:
    if type(second.node) is not cst.Call or second.result is second.receiver or len(second.values) != 1:
        return None
    # A helper's one line may make both fits.
    is_fitted = _next_fit(module, first) is second and first.accompanies(second) and first.node is not second.node
    return codemods.rename_method(second.tree, second.node, "transform") if is_fitted else None
