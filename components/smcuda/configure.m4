dnl smcuda needs nothing beyond the C library.
