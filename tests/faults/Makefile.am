check_PROGRAMS += tests/bin/faults
tests_bin_faults_CPPFLAGS = $(test_cppflags)
tests_bin_faults_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_faults_LDFLAGS = -no-install
tests_bin_faults_SOURCES = %D%/family.cpp %D%/family.hpp %D%/hosts.cpp %D%/peers.cpp
