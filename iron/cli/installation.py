"""Whether the package named `iron` is really ours.

AMD's operator library installs a package of the same name, and pip lets either overwrite the other's files. This
module must work when `iron/__init__.py` is theirs, or has gone with them.
"""

import iron
from iron.ir.diagnostics import IronError

DISTRIBUTION = "iron-xdna"


def version() -> str:
    """The version of the installed distribution."""
    from importlib import metadata

    return next((each.version for each in metadata.distributions(name=DISTRIBUTION)), "not installed")


def clash() -> IronError | None:
    """The error to report if another distribution has a package of our name."""
    from importlib import metadata

    others = sorted(set(metadata.packages_distributions().get("iron", ())) - {DISTRIBUTION})
    if not others:
        return None
    hint = (
        f"give each its own virtual environment; here, `pip uninstall {' '.join(others)}`, "
        f"and then install {DISTRIBUTION} again with --force-reinstall"
    )
    return IronError(f"a package named iron is also installed by {', '.join(others)}", hint=hint)


def damage() -> IronError | None:
    """The error to report if our `iron/__init__.py` has been replaced or removed, so that no command can work."""
    if "Design" in vars(iron):
        return None
    message = "iron/__init__.py is not ours, as happens when another package named iron is installed or removed"
    return clash() or IronError(message, hint=f"install {DISTRIBUTION} again with --force-reinstall")
