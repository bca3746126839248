from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule
from mllint.queries import keys


@rule("MLL507", "key-reuse", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A JAX random key is used twice.

    A key always gives the same bits. Two draws from it are equal, or strongly correlated (0.98 between a normal and a
    uniform), and a loop that does not renew it draws the same noise on every step.

    Bad:
    ```python
    import jax

    def init(key):
        return jax.random.normal(key, (3,)), jax.random.uniform(key, (3,))
    ```

    Good:
    ```python
    import jax

    def init(key):
        first, second = jax.random.split(key)
        return jax.random.normal(first, (3,)), jax.random.uniform(second, (3,))
    ```

    Not reported: exclusive branches; `fold_in` with different data; repeated `init` of one model, and its dummy input;
    a fixed key for evaluation or for each run of a sweep; draws whose result is dropped, as in a warm-up; keys passed
    to unknown functions; tests.

    Fix: none.
    """
    for site, key, first, how in keys.reuses(module):
        message, related = _WORDING[how]
        yield Finding(
            site,
            message.format(site.label),
            "split the key, and use each part once: `key, subkey = jax.random.split(key)`",
            related=[(first, related)],
            cause=first,
            subject=key.identity,
        )


_WORDING = {
    "twice": ("`{}` uses a key that was used before, so the random numbers repeat", "the first use"),
    "loop": ("`{}` uses the same key on every iteration, so the random numbers repeat", "repeated here"),
    "returned": ("`{}` hands back a key that is already used", "it is used here"),
}
