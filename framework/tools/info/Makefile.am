bin_PROGRAMS += bin/ferry_info
bin_ferry_info_LDADD = lib/libframework.la
bin_ferry_info_SOURCES = \
	%D%/capabilities.cpp \
	%D%/doctor.cpp \
	%D%/environment.cpp %D%/environment.hpp \
	%D%/inventory.cpp \
	%D%/main.cpp \
	%D%/options.cpp %D%/options.hpp \
	%D%/print_json.cpp \
	%D%/print_parsable.cpp \
	%D%/print_pretty.cpp \
	%D%/report.hpp \
	%D%/routes.cpp

# Optimising it costs much time and gains none.
%D%/%.o: override CXXFLAGS += -O0 -g1
