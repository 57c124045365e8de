if HAVE_OPENMPI
openmpidir = $(pkglibdir)/openmpi
openmpi_LTLIBRARIES = lib/ferry/openmpi/mca_btl_ferry.la lib/ferry/openmpi/mca_pml_ferry.la
openmpi_cppflags = $(component_cppflags) -I$(srcdir)/%D% -DOMPI_SKIP_MPICXX $(OPENMPI_CPPFLAGS)
openmpi_ldflags = $(component_ldflags) -Wl,-rpath,'$$ORIGIN/../..'

noinst_LTLIBRARIES += lib/ferry/openmpi/libcontext.la
lib_ferry_openmpi_libcontext_la_CPPFLAGS = $(openmpi_cppflags)
lib_ferry_openmpi_libcontext_la_SOURCES = %D%/context.cpp %D%/context.hpp %D%/opal.hpp

lib_ferry_openmpi_mca_btl_ferry_la_CPPFLAGS = $(openmpi_cppflags)
lib_ferry_openmpi_mca_btl_ferry_la_LDFLAGS = $(openmpi_ldflags)
lib_ferry_openmpi_mca_btl_ferry_la_LIBADD = lib/ferry/openmpi/libcontext.la lib/libferry.la $(OPENMPI_LIBS)
lib_ferry_openmpi_mca_btl_ferry_la_SOURCES = \
	%D%/btl/component.cpp \
	%D%/btl/messages.cpp %D%/btl/messages.hpp \
	%D%/btl/one_sided.cpp %D%/btl/one_sided.hpp \
	%D%/btl/transport.cpp %D%/btl/transport.hpp

lib_ferry_openmpi_mca_pml_ferry_la_CPPFLAGS = $(openmpi_cppflags)
lib_ferry_openmpi_mca_pml_ferry_la_CXXFLAGS = $(AM_CXXFLAGS) $(adapter_cxxflags)
lib_ferry_openmpi_mca_pml_ferry_la_LDFLAGS = $(openmpi_ldflags)
lib_ferry_openmpi_mca_pml_ferry_la_LIBADD = lib/ferry/openmpi/libcontext.la lib/libferry.la $(MPI_LIBS) $(OPENMPI_LIBS)
lib_ferry_openmpi_mca_pml_ferry_la_SOURCES = \
	%D%/pml/calls.cpp %D%/pml/calls.hpp \
	%D%/pml/component.cpp \
	%D%/pml/data.cpp %D%/pml/data.hpp \
	%D%/pml/ompi.hpp \
	%D%/pml/request.cpp %D%/pml/request.hpp \
	%D%/pml/transport.cpp %D%/pml/transport.hpp
endif
