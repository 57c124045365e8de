bin_PROGRAMS += bin/ferry_run
bin_ferry_run_LDADD = lib/libframework.la
bin_ferry_run_SOURCES = \
	%D%/binding.cpp %D%/binding.hpp \
	%D%/connection.cpp %D%/connection.hpp \
	%D%/descendants.cpp %D%/descendants.hpp \
	%D%/environment.cpp %D%/environment.hpp \
	%D%/gather_server.cpp %D%/gather_server.hpp \
	%D%/group.cpp %D%/group.hpp \
	%D%/main.cpp \
	%D%/options.cpp %D%/options.hpp \
	%D%/report.hpp \
	%D%/signals.cpp %D%/signals.hpp \
	%D%/spawn.cpp %D%/spawn.hpp \
	%D%/supervisor.cpp %D%/supervisor.hpp

# Optimising CLI11 costs much time and gains none.
%D%/options.o: override CXXFLAGS += -O1 -g1
