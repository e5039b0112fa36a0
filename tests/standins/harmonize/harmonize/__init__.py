from .python.runtime import RuntimeSpec

__all__ = ["RuntimeSpec"]
