"""NumPy, pandas and scikit-learn, which is where float64 comes from."""

from mllint.domain.kinds import Kind, Role, named, words

NAMESPACES = dict.fromkeys(
    ("numpy", "numpy.random", "numpy.linalg", "numpy.fft", "numpy.add", "numpy.subtract", "scipy.special"), "numpy"
)
ARRAY_TYPES = {"numpy.ndarray": "numpy", "numpy.typing.NDArray": "numpy"}
FLOAT_CONSTANTS = named("numpy", "pi e inf nan")

SCALERS = named(
    "sklearn.preprocessing", "StandardScaler MinMaxScaler RobustScaler MaxAbsScaler Normalizer PolynomialFeatures"
) | {"sklearn.decomposition.PCA", "sklearn.impute.SimpleImputer"}
"""They keep float32, and make float64 of anything else."""
SCALING_FUNCTIONS = named("sklearn.preprocessing", "scale normalize minmax_scale")
FLOAT64_ENCODERS = frozenset({"sklearn.preprocessing.OneHotEncoder", "sklearn.feature_extraction.text.TfidfVectorizer"})
KINDS = {
    **dict.fromkeys(named("numpy.random", "default_rng RandomState Generator"), Kind(Role.GENERATOR, "numpy")),
    **dict.fromkeys(SCALERS | FLOAT64_ENCODERS, Kind(Role.PREPROCESSOR, "sklearn")),
}

DATASET_TARGETS = {
    **dict.fromkeys(named("sklearn.datasets", "load_iris load_digits load_wine load_breast_cancer"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "load_diabetes fetch_california_housing"), "float64"),
    **dict.fromkeys(named("sklearn.datasets", "make_classification make_moons make_blobs make_circles"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "make_regression make_friedman1"), "float64"),
}
"""The dtype of the targets. The features are always float64."""

FLOAT64_RESULTS = (
    named("sklearn.utils.class_weight", "compute_class_weight compute_sample_weight")
    | named("scipy.signal", "get_window firwin")
    | {"sklearn.utils.compute_class_weight"}
)
STACKING_INDEXERS = named("numpy", "c_ r_")
GRID_INDEXERS = named("numpy", "mgrid ogrid")
PIPELINES = named("sklearn.pipeline", "make_pipeline")
READERS = named("pandas", "read_csv read_table read_excel")
FRAME_KEEPING_METHODS = words(
    "drop dropna fillna copy reset_index set_index sort_values sort_index sample head tail query rename "
    "drop_duplicates interpolate ffill bfill shift diff abs clip round"
)
FRAME_FLOAT_METHODS = words("mean std var median pct_change")

NOT_DRAWS = words("seed default_rng RandomState Generator get_state set_state SeedSequence PCG64 bit_generator spawn")
"""In `numpy.random`, and as a generator's methods."""
ACCEPT_TRACERS = words(
    "sum mean max min amax amin argmax argmin reshape transpose squeeze shape ndim size prod std var cumsum cumprod "
    "any all swapaxes moveaxis take repeat round around argsort isscalar result_type iscomplexobj issubdtype dtype "
    "finfo iinfo real imag nonzero ptp trace diagonal searchsorted choose compress split array_split flip"
)
"""They call the argument's own method, or read only its metadata."""
