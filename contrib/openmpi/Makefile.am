if HAVE_OPENMPI
openmpidir = $(pkglibdir)/openmpi
openmpi_LTLIBRARIES = lib/ferry/openmpi/mca_btl_ferry.la
lib_ferry_openmpi_mca_btl_ferry_la_CPPFLAGS = $(component_cppflags) $(OPENMPI_CPPFLAGS)
lib_ferry_openmpi_mca_btl_ferry_la_LDFLAGS = $(component_ldflags) -Wl,-rpath,'$$ORIGIN/../..'
lib_ferry_openmpi_mca_btl_ferry_la_LIBADD = lib/libferry.la $(OPENMPI_LIBS)
lib_ferry_openmpi_mca_btl_ferry_la_SOURCES = \
	%D%/component.cpp \
	%D%/messages.cpp %D%/messages.hpp \
	%D%/one_sided.cpp %D%/one_sided.hpp \
	%D%/opal.hpp \
	%D%/transport.cpp %D%/transport.hpp
endif
