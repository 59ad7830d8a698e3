"""A translated model as a scikit-learn estimator."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401, since only its presence counts
except ImportError:
    raise ImportError("nnlib.sklearn needs scikit-learn 1.6 or later: pip install 'scikit-learn>=1.6'") from None

from nnlib.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
