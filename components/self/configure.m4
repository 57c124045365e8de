dnl self needs nothing beyond the C library.
