# cython: annotation_typing=False, infer_types=True
"""Work that a backend has captured."""


class Graph:
    """As it stands, that of a target with no graphs."""

    def launch(self, stream: int) -> bool:
        """False, with nothing launched, if the work must be queued piece by piece instead."""
        return False
