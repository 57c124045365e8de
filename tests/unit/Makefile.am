check_PROGRAMS += tests/bin/unit
tests_bin_unit_CPPFLAGS = $(test_cppflags)
tests_bin_unit_LDADD = tests/libparsers.la tests/libharness.la lib/libframework.la
tests_bin_unit_SOURCES = \
	%D%/allowance.cpp \
	%D%/bootstrap.cpp \
	%D%/devices.cpp \
	%D%/fixtures.hpp \
	%D%/kit_access.cpp \
	%D%/kit_liveness.cpp \
	%D%/kit_ring.cpp \
	%D%/matching.cpp \
	%D%/mca_sources.cpp \
	%D%/mca_values.cpp \
	%D%/memory.cpp \
	%D%/parsers.cpp \
	%D%/registration_cache.cpp \
	%D%/runt.cpp \
	%D%/support.cpp \
	%D%/tagged_wire.cpp \
	%D%/wire.cpp
