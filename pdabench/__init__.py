"""Does this sequence model learn a stack?

The public interface is the command line, the config keys, the stored files and the names in
`__all__`. Every submodule is private and may change in any release.
"""

from pdabench.api import PDA
from pdabench.errors import InputError
from pdabench.version import __version__

__all__ = ["PDA", "InputError", "__version__"]
