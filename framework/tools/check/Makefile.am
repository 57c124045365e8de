bin_PROGRAMS += bin/ferry_check
bin_ferry_check_LDADD = lib/libframework.la
bin_ferry_check_SOURCES = \
	%D%/child.cpp %D%/child.hpp \
	%D%/launcher.cpp %D%/launcher.hpp \
	%D%/main.cpp \
	%D%/pairs.cpp %D%/pairs.hpp \
	%D%/report.cpp %D%/report.hpp \
	%D%/survey.cpp %D%/survey.hpp \
	framework/tools/run/connection.cpp

# Optimising it costs much time and gains none.
%D%/%.o: override CXXFLAGS += -O0 -g1
