"""gym has the environments that Gymnasium took over."""

from mllint.libraries.gymnasium import hooks  # noqa: F401  (importing it registers its hooks)
