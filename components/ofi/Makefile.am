if BUILD_OFI
pkglib_LTLIBRARIES += lib/ferry/mca_btl_ofi.la
lib_ferry_mca_btl_ofi_la_CPPFLAGS = $(component_cppflags) $(OFI_CPPFLAGS)
lib_ferry_mca_btl_ofi_la_LDFLAGS = $(component_ldflags)
lib_ferry_mca_btl_ofi_la_SOURCES = \
	%D%/address.cpp %D%/address.hpp \
	%D%/component.cpp \
	%D%/cxi.hpp \
	%D%/discovery.cpp %D%/discovery.hpp \
	%D%/domain.cpp %D%/domain.hpp \
	%D%/endpoint.cpp %D%/endpoint.hpp \
	%D%/endpoint_batch.cpp %D%/endpoint_rma.cpp \
	%D%/library.cpp %D%/library.hpp \
	%D%/parameters.hpp \
	%D%/port.cpp %D%/port.hpp \
	%D%/quirks.hpp \
	%D%/rdm_endpoint.cpp %D%/rdm_endpoint.hpp \
	%D%/tcp_connection.cpp %D%/tcp_connection.hpp \
	%D%/wire.hpp
endif
