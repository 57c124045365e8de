if BUILD_SELF
pkglib_LTLIBRARIES += lib/ferry/mca_btl_self.la
lib_ferry_mca_btl_self_la_CPPFLAGS = $(component_cppflags)
lib_ferry_mca_btl_self_la_LDFLAGS = $(component_ldflags)
lib_ferry_mca_btl_self_la_SOURCES = %D%/component.cpp %D%/endpoint.hpp %D%/port.hpp
endif
