from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Module, Patch, Premise, Role, Severity, Site, Value, codemods, flow, rule
from mllint.domain.rows import Action, Trait
from mllint.queries import purpose

from . import _splits

_FEWER = ("down", "under", "major")


@rule("MLL831", "split-leak", Severity.ERROR, needs={"sklearn", "tensorflow", "keras"})
def check(module: Module) -> Iterator[Finding]:
    """Held-out rows reach training.

    Oversampling before a split puts copies of one row on both sides, and choosing features with all the labels fits the
    held-out ones too. On pure noise, the first scores 0.99 and the second 0.80, where 0.5 is right. A `tf.data`
    `shuffle` draws a new order each time that it is iterated, even with a seed, so its `take` and `skip` overlap.

    Bad:
    ```python
    from imblearn.over_sampling import SMOTE
    from sklearn.model_selection import train_test_split

    def score(model, X, y):
        X, y = SMOTE().fit_resample(X, y)
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        return model.fit(X_train, y_train).score(X_test, y_test)
    ```

    Good:
    ```python
    from imblearn.over_sampling import SMOTE
    from sklearn.model_selection import train_test_split

    def score(model, X, y):
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        X_train, y_train = SMOTE().fit_resample(X_train, y_train)
        return model.fit(X_train, y_train).score(X_test, y_test)
    ```

    Not reported: scalers, imputers, encoders and PCA that are fitted first; undersampling; steps of a `Pipeline`; a
    split whose held-out part is never scored; `reshuffle_each_iteration=False`; `take` alone; `datasets` streams.

    Fix: unsafe; passes `reshuffle_each_iteration=False`. The other forms have none.
    """
    for split in module.events(Action.SPLIT, Action.FOLD, Action.CROSS_VALIDATE):
        rows = split.args if split.action is Action.SPLIT else [split.slot("data")]
        sources = {part for value in rows[:1] if value for part in flow.sources(value)}
        leaks = (_leak(module, part, sources) for part in sorted(sources, key=lambda part: part.time))
        if leak := next(filter(None, leaks), None):
            cause, problem = leak
            score = _scoring(module, split)
            yield Finding(
                split,
                f"`{cause.title}` {problem} before this split, so the held-out score is too good",
                "split first, and apply it to the training part only; for cross-validation, make it a pipeline's step",
                because=[
                    Premise(f"this {problem}", True, at=cause),
                    Premise("the held-out part is scored", bool(score)),
                ],
                harm=(score or split, "this scores rows that training has seen"),
                cause=cause,
            )
    yield from _reshuffled(module)


def _leak(module: Module, part: Value, sources: set[Value]) -> tuple[Call, str] | None:
    call = part.call
    if call is not None and _oversamples(module, call):
        return call, "repeats rows"
    fits = (fit for method in ("fit", "fit_transform") for fit in flow.calls_on(module, part, method))
    for fit in fits if part.has(Trait.SELECTS_BY_LABELS) else ():
        if len(fit.values) > 1 and fit.slot("data") in sources:
            return fit, "chooses features with every row's label"
    return None


def _oversamples(module: Module, call: Call) -> bool:
    if call.action is Action.OVERSAMPLE:
        return True
    if call.action is not Action.RESAMPLE:
        return False
    replace = call.slot("replace")
    if not (call.has(Trait.REPLACES_BY_DEFAULT) if replace is None else replace.constant is True):
        return False
    # The size is seldom a number, so only the names tell a smaller sample from a larger one.
    names = [*(str(write.key) for write in flow.stores(module, call.result)), *(value.label for value in call.args)]
    return not any(word.startswith(_FEWER) for name in names for word in purpose.words_of(name))


def _scoring(module: Module, split: Call) -> Site | None:
    if split.action is not Action.SPLIT:
        return split
    for pair in (pair for pair in _splits.pairs(module) if pair.split is split):
        if use := next(_splits.model_uses(module, pair.held_out), None):
            return use[1]
        for value in flow.derived(module, pair.held_out):
            if taker := next((c for c in flow.passed_to(module, value) if c.result.role is Role.DATASET), None):
                return taker
            if any(activation.is_entry and flow.is_returned(value, activation) for activation in split.stack()):
                return split
    return None


def _reshuffled(module: Module) -> Iterator[Finding]:
    for skip in module.method_calls("skip"):
        if skip.receiver is None or not skip.values or not (shuffle := _shuffle_behind(module, skip.receiver)):
            continue
        count = skip.values[0]
        for take in flow.calls_on(module, skip.receiver, "take"):
            is_same = any(count.may_be(other) or count.label == other.label for other in take.values[:1])
            if is_same and not take.excludes(skip):
                first, last = sorted((take, skip), key=lambda call: call.time)
                yield Finding(
                    last,
                    f"`{first.title}` and `{last.title}` each see another shuffle, so the two parts overlap",
                    "pass `reshuffle_each_iteration=False` to `shuffle`, and shuffle the training part afterwards",
                    because=[Premise("this draws a new order for each pass", True, at=shuffle)],
                    harm=(first, "this part gets rows of the other"),
                    fix=partial(_shuffle_once, shuffle) if shuffle.tree is last.tree else None,
                    cause=shuffle,
                )


def _shuffle_behind(module: Module, dataset: Value) -> Call | None:
    while (call := dataset.call) is not None and call.receiver is not None:
        # The streams of `datasets` have the same methods, and keep one order.
        is_tensorflow = dataset.library == "tf.data" or ("datasets" not in module.libraries and bool(call.args))
        if (
            call.method == "shuffle"
            and is_tensorflow
            and call.constant(2, "reshuffle_each_iteration", True) in (True, None)
        ):
            return call
        dataset = call.receiver
    return None


def _shuffle_once(shuffle: Call) -> Patch | None:
    if type(shuffle.node) is not cst.Call or len(shuffle.args) > 2:
        return None
    return codemods.add_keyword(shuffle.tree, shuffle.node, "reshuffle_each_iteration", "False")
