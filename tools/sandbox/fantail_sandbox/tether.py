"""Ties a child process's life to its parent's."""

from fantail.programs.tether import PR_SET_PDEATHSIG, tether

__all__ = ["PR_SET_PDEATHSIG", "tether"]
