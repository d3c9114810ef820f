from meteor_tasks.sinks.stencil.sink import Stencil

__all__ = ["Stencil"]
