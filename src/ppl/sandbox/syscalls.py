"""The system calls that the sandbox filters: their numbers, and the names of their arguments.

`folder` is the descriptor that `path` starts from. With no `path`, it is the file itself.
"""

import os

# By machine: its number in the kernel's audit scheme, and its column below.
_MACHINES = {"x86_64": (0xC000003E, 1), "aarch64": (0xC00000B7, 2)}

_TABLE = """
    chmod               90    -   path mode
    fchmod              91   52   folder mode
    fchmodat           268   53   folder path mode
    fchmodat2          452  452   folder path mode at_flags
    chown               92    -   path user group
    lchown              94    -   path user group
    fchown              93   55   folder user group
    fchownat           260   54   folder path user group at_flags
    utime              132    -   path times
    utimes             235    -   path times
    futimesat          261    -   folder path times
    utimensat          280   88   folder path times at_flags
    setxattr           188    5   path name value size flags
    lsetxattr          189    6   path name value size flags
    fsetxattr          190    7   folder name value size flags
    removexattr        197   14   path name
    lremovexattr       198   15   path name
    fremovexattr       199   16   folder name
    setxattrat         463  463
    removexattrat      466  466
    file_setattr       469  469
    truncate            76   45   path size
    open                 2    -   path flags mode
    openat             257   56   folder path flags mode
    openat2            437  437
    rename              82    -   path new_path
    renameat           264   38   folder path new_folder new_path
    renameat2          316  276   folder path new_folder new_path flags
    link                86    -   path new_path
    linkat             265   37   folder path new_folder new_path flags
    unlink              87    -   path
    unlinkat           263   35   folder path flags
    ioctl               16   29   descriptor command
    fcntl               72   25   descriptor command pid
    socket              41  198   family kind protocol
    socketpair          53  199   family kind
    connect             42  203   descriptor address size
    listen              50  201   descriptor backlog
    setsockopt          54  208   descriptor level option
    sendto              44  206   descriptor data size flags
    sendmsg             46  211   descriptor message flags
    sendmmsg           307  269   descriptor messages count flags
    flock               73   32
    kill                62  129   pid
    tkill              200  130   pid
    tgkill             234  131   pid
    rt_sigqueueinfo    129  138   pid
    rt_tgsigqueueinfo  297  240   pid
    pidfd_send_signal  424  424
    setpgid            109  154   pid group
    prlimit64          302  261   pid
    setpriority        141  140   kind pid
    ioprio_set         251   30   kind pid
    sched_setparam     142  118   pid
    sched_setscheduler 144  119   pid
    sched_setaffinity  203  122   pid
    sched_setattr      314  274   pid
    add_key            248  217
    request_key        249  218
    keyctl             250  219
    shmget              29  194
    semget              64  190
    msgget              68  186
    mq_open            240  180
    io_uring_setup     425  425
    seccomp            317  277   operation flags
"""

# Both are 0 on any other machine.
ARCHITECTURE, _column = _MACHINES.get(os.uname().machine, (0, 0))
_rows = [line.split() for line in _TABLE.strip().splitlines()]
NUMBERS = {row[0]: int(row[_column]) for row in _rows if row[_column].isdigit()}
ARGUMENTS = {row[0]: row[3:] for row in _rows}
