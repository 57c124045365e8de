dnl ugni runs on a model of the NIC, and needs nothing beyond the C library.
