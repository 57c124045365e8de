check_PROGRAMS += tests/bin/network
tests_bin_network_CPPFLAGS = $(test_cppflags)
tests_bin_network_LDADD = tests/libfamily.la tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_network_LDFLAGS = -no-install
tests_bin_network_SOURCES = %D%/connectx.cpp %D%/interruptions.cpp %D%/nics.cpp %D%/ofi.cpp %D%/peers.cpp %D%/verbs.cpp

check_PROGRAMS += tests/bin/key_value
tests_bin_key_value_CPPFLAGS = $(test_cppflags)
tests_bin_key_value_LDADD = lib/libferry.la
tests_bin_key_value_LDFLAGS = -no-install
tests_bin_key_value_SOURCES = contrib/examples/key_value.cpp

EXTRA_DIST += %D%/suites.bash %D%/guest.bash %D%/large_node.bash %D%/servers.bash %D%/slurm %D%/srun.bash %D%/three_rails %D%/two_nodes %D%/yama.bash
