"""The model under test once it is loaded, as other packages import it. Runs in the child.

subject_base   what every loaded model can do, whatever its format
torch_subject  a PyTorch model
tensors        finds and copies tensors, and puts mutated buffers back
"""

from suite.sources.subject_base import Subject
from suite.sources.tensors import buffers_restored, copies, tensors_of
from suite.sources.torch_subject import TorchSubject

__all__ = ["Subject", "TorchSubject", "buffers_restored", "copies", "tensors_of"]
