bin_PROGRAMS += bin/ferry_perf
bin_ferry_perf_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
bin_ferry_perf_LDADD = lib/libferry.la $(FMT_LIBS)
bin_ferry_perf_LDFLAGS = $(relocatable_ldflags)
bin_ferry_perf_SOURCES = \
	%D%/bench.cpp %D%/bench.hpp \
	%D%/collective_tests.cpp \
	%D%/floor.cpp %D%/floor.hpp %D%/floor_lines.hpp \
	%D%/gpu.cpp %D%/gpu.hpp \
	%D%/job_tests.cpp \
	%D%/long_tests.cpp \
	%D%/main.cpp \
	%D%/message_tests.cpp \
	%D%/one_sided_tests.cpp \
	%D%/options.cpp %D%/options.hpp \
	%D%/payload.cpp %D%/payload.hpp \
	%D%/result.cpp %D%/result.hpp \
	%D%/serialize_test.cpp \
	%D%/tagged_tests.cpp \
	%D%/tests.hpp \
	%D%/traffic.hpp %D%/traffic_test.cpp

# Optimising CLI11 and nlohmann-json costs much time and gains none.
%_perf-options.o %_perf-result.o: override CXXFLAGS += -O0 -g1
