"""MLL831 and MLL832: what a leak or a second fit does to the held-out score."""

import pytest

from tests.proofs.harness import assert_cured, fixed, program, run

NOISE = program("""
    import numpy as np
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_selection import SelectKBest
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.model_selection import train_test_split
    from sklearn.utils import resample

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 5000)), (rng.random(200) < 0.3).astype(int)
""")
SPLIT = "X, X_test, y, y_test = train_test_split(X, y, test_size=0.4, random_state=0)\n"
SCORE = "score = balanced_accuracy_score(y_test, RandomForestClassifier(random_state=0).fit(X, y).predict(X_test))\n"
OVERSAMPLE = program("""
    extra = resample(X[y == 1], n_samples=200, random_state=0)
    X, y = np.vstack([X, extra]), np.concatenate([y, np.ones(200, dtype=int)])
""")
SELECT = "selector = SelectKBest(k=50)\nX = selector.fit_transform(X, y)\n"


@pytest.mark.parametrize(("step", "for_test"), [(OVERSAMPLE, ""), (SELECT, "X_test = selector.transform(X_test)\n")])
def test_mll831_noise_scores_well_after_a_leak(step, for_test):
    leaking, sound = NOISE + step + SPLIT + SCORE, NOISE + SPLIT + step + for_test + SCORE
    assert_cured(leaking, sound, "MLL831")
    assert run(leaking).score > run(sound).score + 0.15


def test_mll831_take_and_skip_of_a_seeded_shuffle_overlap():
    text = program("""
        import tensorflow as tf

        rows = tf.data.Dataset.range(100).shuffle(100, seed=0)
        valid, train = rows.take(20), rows.skip(20)
        shared = set(valid.as_numpy_iterator()) & set(train.as_numpy_iterator())
    """)
    assert len(run(text).shared) > 10
    assert not run(fixed(text, "MLL831")).shared


def test_mll832_a_refitted_projection_ruins_the_score():
    text = program("""
        from sklearn.datasets import load_digits
        from sklearn.decomposition import PCA
        from sklearn.model_selection import train_test_split
        from sklearn.neighbors import KNeighborsClassifier

        X, y = load_digits(return_X_y=True)
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        pca = PCA(12)
        model = KNeighborsClassifier().fit(pca.fit_transform(X_train), y_train)
        score = model.score(pca.fit_transform(X_test), y_test)
    """)
    assert run(text).score < 0.8
    assert run(fixed(text, "MLL832")).score > 0.95
