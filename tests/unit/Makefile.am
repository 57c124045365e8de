check_PROGRAMS += tests/bin/unit
tests_bin_unit_CPPFLAGS = $(test_cppflags)
tests_bin_unit_LDADD = tests/libharness.la lib/libframework.la
tests_bin_unit_SOURCES =
nodist_EXTRA_tests_bin_unit_SOURCES = link-as-cxx.cpp
