"""Add the presets to Hydra's search path, so that `+urlvr=NAME` works on verl's own command line."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class UrlvrPresets(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="verl_urlvr", path="pkg://verl_urlvr.presets")
