check_PROGRAMS += tests/bin/unit
tests_bin_unit_CPPFLAGS = $(test_cppflags)
tests_bin_unit_LDADD = tests/libharness.la lib/libframework.la
tests_bin_unit_SOURCES = \
	%D%/bootstrap.cpp \
	%D%/devices.cpp \
	%D%/fixtures.hpp \
	%D%/kit_access.cpp \
	%D%/kit_ring.cpp \
	%D%/mca_sources.cpp \
	%D%/mca_values.cpp \
	%D%/memory.cpp \
	%D%/registration_cache.cpp \
	%D%/support.cpp \
	%D%/wire.cpp
