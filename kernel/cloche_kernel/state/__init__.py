"""What a Python context's variables are, where they came from, and how they travel to another kernel.

When the kernel calls what (`hidden` is the shell's `user_ns_hidden`):

    at start, before the zygote warms up    seeds.install()
    after each `configure`                  seeds.forget(); baseline = Baseline.capture()
    at start                                origins = Origins(namespace, hidden)
    after a cell, or after load             origins.after_cell(statements, filename, failure) -> Changes; origins.sync()
    before a NameError is reported          explain_name_error(error, lost: Mapping[str, LostName])
    on request                              list_variables(namespace, hidden) -> Listing
    in a throw-away fork                    save(namespace, out_fd, hidden=, baseline=) -> Saved
    in a fresh, configured kernel           load(namespace, fd, offset, length, reseed=) -> list[LeftOut]

The results are typed dicts that can be sent as JSON:

    Changes   {bound: {name: code}, deleted: [name]}
    LostName  {name, reason, at_ms, code}
    Listing   {variables: [{name, type, shape?, length?, size_bytes?, value?}], omitted}
    Saved     {names: [name], left_out: [LeftOut]}
    LeftOut   {name, reason}
"""

from cloche_kernel.state import seeds
from cloche_kernel.state.listing import Listing, list_variables
from cloche_kernel.state.loading import load
from cloche_kernel.state.names import LeftOut
from cloche_kernel.state.origins import Changes, LostName, Origins, explain_name_error
from cloche_kernel.state.saving import Saved, save
from cloche_kernel.state.section import DamagedSection
from cloche_kernel.state.settings import Baseline

__all__ = [
    "Baseline",
    "Changes",
    "DamagedSection",
    "LeftOut",
    "Listing",
    "LostName",
    "Origins",
    "Saved",
    "explain_name_error",
    "list_variables",
    "load",
    "save",
    "seeds",
]
