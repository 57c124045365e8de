check_PROGRAMS += tests/bin/unit
tests_bin_unit_CPPFLAGS = $(test_cppflags)
tests_bin_unit_LDADD = tests/libparsers.la tests/libharness.la lib/libframework.la
tests_bin_unit_SOURCES = \
	%D%/base/device_order.cpp \
	%D%/bootstrap/bootstrap.cpp \
	%D%/collective/schedule.cpp \
	%D%/core/malformed_packets.cpp \
	%D%/core/pending_queue.cpp \
	%D%/device/buffer.cpp \
	%D%/fixtures.hpp \
	%D%/kit/access.cpp \
	%D%/kit/liveness.cpp \
	%D%/kit/ring.cpp \
	%D%/loop.hpp \
	%D%/mca/sources.cpp \
	%D%/mca/values.cpp \
	%D%/memory/memory.cpp \
	%D%/memory/registration_cache.cpp \
	%D%/parsers.cpp \
	%D%/rma/get_method.cpp \
	%D%/support/support.cpp \
	%D%/tag/eager_credits.cpp \
	%D%/tag/matching.cpp \
	%D%/tag/runt.cpp \
	%D%/tag/wire.cpp
