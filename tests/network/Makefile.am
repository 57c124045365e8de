check_PROGRAMS += tests/bin/network
tests_bin_network_CPPFLAGS = $(test_cppflags)
tests_bin_network_LDADD = tests/libfamily.la tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_network_LDFLAGS = -no-install
tests_bin_network_SOURCES = %D%/interruptions.cpp %D%/ofi.cpp %D%/peers.cpp %D%/verbs.cpp
EXTRA_DIST += %D%/suites.bash %D%/slurm %D%/srun.bash %D%/three_rails %D%/two_nodes %D%/yama.bash
