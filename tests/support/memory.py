"""A cap on a process's memory."""

import resource


def cap(process, spare):
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + spare, resource.RLIM_INFINITY))
