"""Random array programs. Each line is kept only if it really runs, and later lines build on earlier ones."""

import random
import re
import warnings

PRELUDE = """\
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import jax
import jax.numpy as jnp
import tensorflow as tf
from PIL import Image
from scipy import fft, ndimage, signal, spatial, stats
from sklearn import decomposition, impute, kernel_approximation, model_selection, preprocessing
rng = np.random.default_rng(0)
"""

# In a form, N is a NumPy array, P a table or a column, T a torch tensor, J a JAX array and W a TensorFlow tensor. The
# other capitals are drawn from CHOICES.
CHOICES = {
    "SHAPE": ["(4,)", "(3, 4)", "(3, 1)", "(4, 4)", "(2, 3, 4)", "(4, 2)"],
    "NUMBER": ["2", "0.5", "255", "np.log(2.0)", "np.float32(2)", "np.int64(3)", "np.random.rand()", "np.pi"],
    "PLAIN": ["2", "0.5", "255"],
    "LIST": ["[1, 2, 3, 4]", "[0.5, 1, 2, 3]", "[[1.0], [2.0], [3.0]]", "[np.float64(1), 2.0, 3.0, 4.0]"],
    "AXIS": ["0", "1", "-1"],
    "AXES": ["0", "1", "-1", "(0, 1)", "None"],
    "FLAG": ["True", "False"],
    "OP": ["+", "-", "*", "/"],
    "DTYPE": ["float32", "float64", "int32", "uint8"],
    "INDEX": ["0", ":2", ":, 0", ":, None", "None", "..., 0", ":, :2", "[0, 1]", "0, 1", "..., None", "::2, -1"],
    "UNARY": ["abs", "exp", "sqrt", "sin", "tanh", "square", "log1p", "floor", "negative", "sign"],
    "REDUCE": ["sum", "mean", "std", "max", "min", "prod", "argmax", "var"],
    "SCALER": [
        *("StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler", "Normalizer", "PolynomialFeatures"),
        *("QuantileTransformer", "PowerTransformer"),
    ],
    "SCALE": ["scale", "normalize", "minmax_scale", "robust_scale", "maxabs_scale", "quantile_transform"],
    "DECOMPOSER": ["PCA", "KernelPCA", "TruncatedSVD", "FastICA", "NMF"],
    "MODE": ['"L"', '"RGB"', '"F"', '"I"'],
    "PAIR": ["add", "subtract", "multiply", "divide", "maximum"],
}


def _like_numpy(module, array):
    forms = """
        m.zeros(SHAPE); m.ones(SHAPE, m.DTYPE); m.ones(SHAPE, dtype="DTYPE"); m.full(SHAPE, PLAIN); m.arange(4)
        m.arange(0, 2, 0.5); m.linspace(0, 1, 4); m.eye(4); m.array(LIST); m.asarray(A, m.DTYPE); m.array([A, A])
        m.zeros_like(A); m.ones_like(A, dtype=m.DTYPE); A.astype(m.DTYPE); A OP A; A OP NUMBER; NUMBER OP A; A ** 2
        A @ A; m.dot(A, A); m.outer(A, A); m.PAIR(A, A); m.PAIR(A, PLAIN); m.UNARY(A); m.REDUCE(A); A.REDUCE(AXIS)
        m.REDUCE(A, axis=AXES); m.REDUCE(A, axis=AXES, keepdims=FLAG); A.sum(AXIS, m.DTYPE); m.median(A, AXIS)
        m.linalg.norm(A, axis=AXIS, keepdims=FLAG); m.linalg.norm(A, 2, AXIS); m.cumsum(A); m.cumsum(A, axis=AXIS)
        A[INDEX]; A.T; A.reshape(-1, 1); m.reshape(A, (2, -1)); A.ravel(); A.flatten(); A.squeeze(); m.squeeze(A, AXIS)
        m.expand_dims(A, AXIS); A.transpose(1, 0); m.transpose(A, (2, 0, 1)); m.swapaxes(A, 0, AXIS); m.tile(A, 2)
        m.concatenate([A, A]); m.concatenate([A, A], axis=AXIS); m.stack([A, A], AXIS); m.vstack([A, A]); m.tril(A)
        m.append(A, PLAIN); m.where(A > 0, A, PLAIN); m.where(A > 0, 1.0, 0.0); m.clip(A, PLAIN, 300); m.pad(A, 1)
        m.einsum("ij,jk->ik", A, A); m.einsum("i,i", A, A); A > A; -A; m.diff(A); m.sort(A); m.argsort(A)
    """
    return re.sub(r"\bA\b", array, re.sub(r"\bm\.", f"{module}.", forms))


_NUMPY = """
    np.random.rand(3, 4); np.random.randn(4); np.random.uniform(0, 1); np.random.normal(0, 1, SHAPE); rng.random()
    np.random.beta(0.4, 0.4); np.random.exponential(1.0, 4); np.random.randint(5); np.random.randint(0, 5, SHAPE)
    rng.integers(5); rng.random(SHAPE, dtype=np.float32); rng.normal(N, 1); rng.poisson(2, SHAPE); rng.choice(5)
    np.random.choice(N, 3); np.random.permutation(4); rng.permutation(N); np.divide(N, 255, dtype=np.float32)
    np.multiply(N, N, out=np.zeros((4, 4), np.float32)); np.concatenate([N, N], dtype=np.float32); N OP LIST
    np.percentile(N, 50); np.abs(np.fft.rfft(N)); np.interp(N, [0, 1], [0, 1]); np.cov(N); np.identity(4)
    np.insert(N, 0, 1); np.nanmax(N, AXIS); np.average(N, weights=N); np.float32(N); np.dot(N, PLAIN)
    np.array(N.tolist())
"""
_PANDAS = """
    pd.DataFrame(N); pd.Series(N); pd.DataFrame({"a": LIST, "b": N}); pd.DataFrame({"a": N, "b": N}); pd.Series(LIST)
    P["a"]; P.a; P[["a"]]; P[["a", "b"]]; P.iloc[:, 0]; P.iloc[:2]; P.iloc[0]; P.loc[:, ["a"]]; P.values; P.to_numpy()
    P.to_numpy(np.DTYPE); P.astype("DTYPE"); P OP P; P OP NUMBER; P.mean(); P.std(); P.max(); P.sum(); P.shift()
    P.diff(); P.fillna(0); P.value_counts(); P.value_counts(normalize=FLAG); P.rolling(2).mean(); P.rank(); P.T
    P.to_frame(); P.div(PLAIN); np.log1p(P); pd.concat([P, P]); P.drop(columns="b"); np.array(P); P.pct_change()
"""
_TORCH = """
    torch.zeros(SHAPE); torch.randn(3, 4); torch.ones(SHAPE, dtype=torch.DTYPE); torch.full(SHAPE, NUMBER); torch.eye(4)
    torch.arange(4); torch.linspace(0, 1, 4); torch.randint(5, SHAPE); torch.tensor(LIST); torch.from_numpy(N)
    torch.tensor(N); torch.as_tensor(N, dtype=torch.DTYPE); torch.Tensor(N); torch.FloatTensor(N); torch.tensor(NUMBER)
    torch.zeros_like(T); T.new_zeros(SHAPE); T.new_tensor(N); T.float(); T.double(); T.long(); T.to(torch.DTYPE)
    T.to("cpu"); T.to(T); T.type_as(T); T.to(T.dtype); T.numpy(); T OP T; T OP T; T OP NUMBER; NUMBER OP T; T OP N
    T @ T
    torch.PAIR(T, T); torch.UNARY(T); T.REDUCE(); T.sum(AXIS, FLAG); T.mean(dim=AXES, keepdim=FLAG)
    T.max(AXIS, FLAG)[0]
    T.min(dim=AXIS).values; T.median(AXIS)[0]; T.argmax(AXIS, FLAG); T.std(AXIS, FLAG); T.norm(2, AXIS, FLAG); T.norm()
    T.sum(AXIS, dtype=torch.DTYPE); T.cumsum(AXIS); T[INDEX]; T.T; T.view(-1, 1); T.reshape(2, -1); T.flatten()
    T.flatten(1); T.flatten(start_dim=AXIS); T.flatten(0, 1); T.squeeze(); T.squeeze(AXIS); T.unsqueeze(AXIS); T.t()
    T.transpose(0, AXIS); T.permute(2, 0, 1); torch.cat([T, T], AXIS); torch.stack([T, T], dim=AXIS); torch.outer(T, T)
    torch.where(T > 0, T, T); T.clamp(PLAIN, 300); F.softmax(T, AXIS); F.relu(T); F.linear(T, T); T.chunk(2)[0]; T > T
    torch.einsum("i,j->ij", T, T); torch.einsum("ij,jk->ik", T, T); torch.nn.Linear(4, 2)(T); torch.nn.LayerNorm(4)(T)
    torch.nn.LayerNorm(4, elementwise_affine=False)(T); torch.nn.RMSNorm(4)(T); torch.nn.Flatten()(T); T.repeat(2, 1)
"""
_JAX = """
    jnp.asarray(N); J OP N; jax.nn.softmax(J); jax.nn.relu(J); jax.random.normal(jax.random.key(0), SHAPE)
"""
_TENSORFLOW = """
    tf.zeros(SHAPE); tf.ones(SHAPE, tf.DTYPE); tf.constant(LIST); tf.constant(N); tf.convert_to_tensor(N, tf.DTYPE)
    tf.range(4); tf.random.normal(SHAPE); tf.fill(SHAPE, PLAIN); tf.eye(4); tf.cast(W, tf.DTYPE); tf.zeros_like(W)
    W OP W; W OP PLAIN; W OP N; W @ W; tf.matmul(W, W); tf.PAIR(W, W); tf.UNARY(W); tf.reduce_sum(W, AXES, FLAG)
    tf.reduce_mean(W); tf.reduce_max(W, axis=AXIS, keepdims=FLAG); tf.argmax(W); tf.argmax(W, AXIS); W[INDEX]; W.numpy()
    tf.reshape(W, (-1, 1)); tf.squeeze(W); tf.expand_dims(W, AXIS); tf.transpose(W); tf.concat([W, W], AXIS)
    tf.stack([W, W], axis=AXIS); tf.where(W > 0, W, W); tf.nn.softmax(W); tf.clip_by_value(W, 0, 1)
    tf.gather(W, [0, 1])
"""
_SOURCES = """
    preprocessing.SCALER().fit_transform(N); preprocessing.SCALER().fit(N).transform(N); preprocessing.SCALE(N)
    decomposition.DECOMPOSER(2).fit_transform(N); impute.SimpleImputer().fit_transform(N); stats.zscore(N); fft.dct(N)
    impute.KNNImputer().fit_transform(N); kernel_approximation.RBFSampler().fit_transform(N); signal.resample(N, 3)
    preprocessing.OrdinalEncoder().fit_transform(N); model_selection.train_test_split(N)[0]; ndimage.zoom(N, 2)
    ndimage.gaussian_filter(N, 1); ndimage.rotate(N, 30); ndimage.distance_transform_edt(N)
    spatial.distance.cdist(N, N)
    signal.savgol_filter(N, 3, 1); signal.windows.hann(4); np.linalg.pinv(N); np.resize(N, SHAPE); np.argwhere(N)
    np.array(Image.fromarray(N).convert(MODE)) / 255; np.asarray(Image.new(MODE, (4, 3)).resize((2, 2)))
    (rng.random((8, 4)) * 9).astype(np.DTYPE); (rng.random((8, 4)) * 9).astype(np.DTYPE)
"""


def _forms(*texts):
    return [form.strip() for text in texts for form in re.split(r"[;\n]", text) if form.strip()]


_SOME_ARRAYS = _forms("np.ones(SHAPE, np.DTYPE); np.ones(4, np.DTYPE)") * 4
FORMS = {
    "numpy": _forms(_like_numpy("np", "N"), _NUMPY) + _SOME_ARRAYS,
    "pandas": _forms(_PANDAS) + _SOME_ARRAYS,
    "torch": _forms(_TORCH) + _SOME_ARRAYS,
    "jax": _forms(_like_numpy("jnp", "J"), _JAX) + _SOME_ARRAYS,
    "sources": _forms(_SOURCES) + _SOME_ARRAYS,
    "tensorflow": _forms(_TENSORFLOW) + _SOME_ARRAYS,
}
_PACKAGES = {"numpy": "N", "pandas": "P", "torch": "T", "jax": "J", "tensorflow": "W"}
_SLOT = re.compile(rf"(?<![\w.])[NPTJW]\b|\b(?:{'|'.join(CHOICES)})\b")


def _evaluate(text, names, traced):
    """JAX is asked for the result's type only, since it would compile each operation to give its numbers."""
    operands = {name: names[name] for name in re.findall(r"v\d+", text) if name in traced}
    if not operands and not text.startswith(("jnp.", "jax.")):
        return eval(text, names)
    return names["jax"].eval_shape(lambda given: eval(text, {**names, **given}), operands)


def program(library, seed, length):
    """Pairs of an expression and its real value. The one at position `i` is called `v{i}` in those after it."""
    chance, names, lines = random.Random(seed), {}, []
    arrays = {letter: [] for letter in _PACKAGES.values()}
    exec(PRELUDE, names)
    while len(lines) < length:
        try:
            text = _SLOT.sub(lambda slot: chance.choice({**CHOICES, **arrays}[slot[0]]), chance.choice(FORMS[library]))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = _evaluate(text, names, arrays["J"])
        except Exception:  # no operand of that kind yet, or operands that do not fit
            continue
        if not hasattr(value, "shape") and type(value) not in (int, float):
            continue
        name = f"v{len(lines)}"
        names[name] = value
        lines.append((text, value))
        letter = _PACKAGES.get(type(value).__module__.partition(".")[0])
        if letter and len(getattr(value, "shape", ())) in (1, 2, 3) and 0 not in value.shape:
            arrays[letter].append(name)
    return lines
