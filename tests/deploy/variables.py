"""The names of all settings."""

import re
from pathlib import Path

from fantail import settings


class Recording(dict):
    """An environment that notes which names are looked up."""

    def __init__(self, **variables):
        super().__init__(variables)
        self.names = set()

    def get(self, name, default=None):
        self.names.add(name)
        return super().get(name, default)


def known_settings():
    variables = Recording(OPERATOR_NAMESPACE="tailscale")
    settings.load(variables)
    # The source as well, for a name that is read only when another is set, or outside `load`.
    named = re.findall(r'"(FANTAIL_[A-Z0-9_]*[A-Z0-9])"', Path(settings.__file__).read_text())
    return variables.names | set(named)
