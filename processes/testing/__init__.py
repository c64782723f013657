"""The test kit. Add `processes.testing.fixtures` to `pytest_plugins` for the `engine` and `cluster` fixtures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from processes.testing.cluster import Cluster
    from processes.testing.explorer import Report, explore
    from processes.testing.inline import InlineEngine, Stuck
    from processes.testing.replaying import replay
    from processes.testing.scenarios import Scenario, Traffic

__all__ = ["Cluster", "InlineEngine", "Report", "Scenario", "Stuck", "Traffic", "explore", "replay"]

if not TYPE_CHECKING:
    _MODULES = {
        "Cluster": "cluster",
        "InlineEngine": "inline",
        "Report": "explorer",
        "Scenario": "scenarios",
        "Stuck": "inline",
        "Traffic": "scenarios",
        "explore": "explorer",
        "replay": "replaying",
    }

    def __getattr__(name: str) -> Any:
        # These need Django's models, which load after the pytest plugin.
        if name in _MODULES:
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
