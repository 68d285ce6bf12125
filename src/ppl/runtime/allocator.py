"""Settings for the C allocator of the gateway and of workers."""

from ppl.limits import MB

# By default glibc hands each large buffer back to the kernel, and faults its pages in again for the next
# call. With values of a megabyte, that costs more than moving them. Other C libraries ignore these.
VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(16 * MB), "MALLOC_TRIM_THRESHOLD_": str(32 * MB)}
