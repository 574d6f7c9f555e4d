"""Dataset fingerprinting, and the planner that derives a training config from a fingerprint."""

from monai_ext.planning.architectures import ARCHITECTURES, Architecture
from monai_ext.planning.budget import Hardware
from monai_ext.planning.fingerprint import Fingerprint
from monai_ext.planning.fingerprint_extraction import compute_fingerprint
from monai_ext.planning.plan import Plan
from monai_ext.planning.planner import make_plan

__all__ = ["ARCHITECTURES", "Architecture", "Fingerprint", "Hardware", "Plan", "compute_fingerprint", "make_plan"]
