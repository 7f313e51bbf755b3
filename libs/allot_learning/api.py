"""Exports all that other packages may use of this library. Importing it loads scikit-learn."""

from allot_learning.features import Array, FeatureHistory, build_examples
from allot_learning.learner import Learner
from allot_learning.models import train
from allot_learning.projection import project_schedule
from allot_learning.records import EndedJob, JobTraits, Target
from allot_learning.remaining import remaining_time

__all__ = [
    "Array",
    "EndedJob",
    "FeatureHistory",
    "JobTraits",
    "Learner",
    "Target",
    "build_examples",
    "project_schedule",
    "remaining_time",
    "train",
]
