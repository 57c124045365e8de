if BUILD_UGNI
pkglib_LTLIBRARIES += lib/ferry/mca_btl_ugni.la
lib_ferry_mca_btl_ugni_la_CPPFLAGS = $(component_cppflags)
lib_ferry_mca_btl_ugni_la_LDFLAGS = $(component_ldflags)
lib_ferry_mca_btl_ugni_la_SOURCES = \
	%D%/aries/connection.cpp %D%/aries/connection.hpp \
	%D%/aries/domain.cpp %D%/aries/domain.hpp \
	%D%/aries/engine.cpp %D%/aries/engine.hpp \
	%D%/aries/nic.cpp %D%/aries/nic.hpp \
	%D%/aries/packet.hpp \
	%D%/aries/schedule.hpp \
	%D%/component.cpp \
	%D%/endpoint.cpp %D%/endpoint.hpp \
	%D%/port.cpp %D%/port.hpp
endif
