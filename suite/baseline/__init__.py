"""Says what each pair is expected to do, and whether a result is as expected."""

from suite.baseline.expect import Assessment, Kind, assess
from suite.baseline.files import Baseline
from suite.baseline.review import Review, review

__all__ = ["Assessment", "Baseline", "Kind", "Review", "assess", "review"]
