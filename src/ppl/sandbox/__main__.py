"""Runs a command in the sandbox, as its broker. Arguments: READ... -- WRITE... -- COMMAND..."""

import ctypes
import os
import sys
from types import ModuleType

# Empty stand-ins for the packages above, since this interpreter has no site-packages.
for _name in ("ppl", "ppl.sandbox"):
    sys.modules[_name] = ModuleType(_name)
    sys.modules[_name].__path__ = [os.path.dirname(__file__)]

from ppl.sandbox.confinement import Confinement  # noqa: E402

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER, _SIGKILL = 1, 36, 9


def _run(read: list[str], write: list[str], command: list[str]) -> int:
    _prctl(_SET_CHILD_SUBREAPER, 1)
    confinement = Confinement(read, write)
    if (child := os.fork()) == 0:
        _prctl(_SET_PARENT_DEATH_SIGNAL, _SIGKILL)
        confinement.enter()
        os.execvp(command[0], command)
    confinement.start_broker()
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


_first = sys.argv.index("--")
_second = sys.argv.index("--", _first + 1)
_status = _run(sys.argv[1:_first], sys.argv[_first + 1 : _second], sys.argv[_second + 1 :])
os._exit(_status if _status >= 0 else 128 - _status)
