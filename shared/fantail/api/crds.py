"""The earlier name of `python -m fantail_kinds.crds`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("fantail_kinds.crds", run_name="__main__")
