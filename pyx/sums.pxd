# A scan's `sums` have a row for each candidate: its products with the targets, and then these.
# They are its sum of squares and the count of its missing rows, both weighted by the first target,
# and its first value, which was subtracted.
cdef enum:
    SQUARES, GAPS, SHIFT, EXTRAS
