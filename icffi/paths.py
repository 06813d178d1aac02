"""Where the headers and the kernel sources lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel carries both folders inside the package; a checkout has them beside it.
IN_CHECKOUT = not (PACKAGE / "include").is_dir()
_ROOT = PACKAGE.parent if IN_CHECKOUT else PACKAGE
INCLUDE = _ROOT / "include"
KERNELS = _ROOT / "kernels"


def get_include() -> str:
    """The folder that holds icffi.h, for a compiler's -I option."""
    return str(INCLUDE)
