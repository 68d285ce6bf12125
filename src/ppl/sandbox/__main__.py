"""Runs a command in the sandbox, as its broker. Arguments: HOSTS READ... -- WRITE... -- COMMAND..."""

import ctypes
import os
import sys
from types import ModuleType

# Empty stand-ins for the packages above, since this interpreter has no site-packages.
_folder = __file__
for _name in ("ppl.sandbox", "ppl"):
    _folder = os.path.dirname(_folder)
    sys.modules[_name] = ModuleType(_name)
    sys.modules[_name].__path__ = [_folder]

from ppl.sandbox import mounts  # noqa: E402
from ppl.sandbox.confinement import Confinement, cut_off_network  # noqa: E402

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER, _SIGKILL = 1, 36, 9


def _run(hosts: str, read: list[str], write: list[str], command: list[str]) -> int:
    """`hosts` is * for the whole network, or else those that may be reached, with spaces between."""
    _prctl(_SET_CHILD_SUBREAPER, 1)
    mounts.hide_other_processes()
    confinement = Confinement(read, write, network=hosts == "*" or tuple(hosts.split()))
    if (child := os.fork()) == 0:
        _prctl(_SET_PARENT_DEATH_SIGNAL, _SIGKILL)
        if not hosts:
            cut_off_network()
        confinement.enter()
        os.execvp(command[0], command)
    confinement.start_broker(lambda line: print(line, file=sys.stderr))
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


_first = sys.argv.index("--")
_second = sys.argv.index("--", _first + 1)
_status = _run(sys.argv[1], sys.argv[2:_first], sys.argv[_first + 1 : _second], sys.argv[_second + 1 :])
os._exit(_status if _status >= 0 else 128 - _status)
