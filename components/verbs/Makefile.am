if BUILD_VERBS
pkglib_LTLIBRARIES += lib/ferry/mca_btl_verbs.la
lib_ferry_mca_btl_verbs_la_CPPFLAGS = $(component_cppflags) $(VERBS_CFLAGS)
# libibverbs never unloads its drivers, which point back into it.
lib_ferry_mca_btl_verbs_la_LDFLAGS = $(component_ldflags) -Wl,-z,nodelete
lib_ferry_mca_btl_verbs_la_LIBADD = $(VERBS_LIBS)
lib_ferry_mca_btl_verbs_la_SOURCES = \
	%D%/component.cpp \
	%D%/connection_cache.cpp %D%/connection_cache.hpp \
	%D%/connection_manager.cpp %D%/connection_manager.hpp \
	%D%/datagrams.cpp %D%/datagrams.hpp \
	%D%/device.cpp %D%/device.hpp \
	%D%/endpoint.cpp %D%/endpoint.hpp \
	%D%/endpoint_connection.cpp \
	%D%/gpudirect.cpp %D%/gpudirect.hpp \
	%D%/key.hpp \
	%D%/parameters.hpp \
	%D%/path.hpp \
	%D%/port.cpp %D%/port.hpp \
	%D%/qp_limit.hpp \
	%D%/queues.cpp %D%/queues.hpp \
	%D%/receiver.cpp %D%/receiver.hpp \
	%D%/regions.cpp %D%/regions.hpp \
	%D%/windows.cpp %D%/windows.hpp
endif
