if BUILD_SMCUDA
pkglib_LTLIBRARIES += lib/ferry/mca_btl_smcuda.la
lib_ferry_mca_btl_smcuda_la_CPPFLAGS = $(component_cppflags)
lib_ferry_mca_btl_smcuda_la_LDFLAGS = $(component_ldflags)
lib_ferry_mca_btl_smcuda_la_SOURCES = \
	%D%/accessors.cpp %D%/accessors.hpp \
	%D%/byte_lock.hpp \
	%D%/component.cpp \
	%D%/copy_permit.cpp %D%/copy_permit.hpp \
	%D%/cross_memory.cpp %D%/cross_memory.hpp \
	%D%/device_copies.cpp %D%/device_copies.hpp \
	%D%/endpoint.cpp %D%/endpoint.hpp \
	%D%/file_server.cpp %D%/file_server.hpp \
	%D%/ipc_cache.cpp %D%/ipc_cache.hpp \
	%D%/ipc_exports.cpp %D%/ipc_exports.hpp \
	%D%/layout.hpp \
	%D%/peer_process.cpp %D%/peer_process.hpp \
	%D%/port.cpp %D%/port.hpp \
	%D%/receiver.cpp %D%/receiver.hpp \
	%D%/remote.cpp %D%/remote.hpp \
	%D%/ring_collector.cpp %D%/ring_collector.hpp \
	%D%/segment.cpp %D%/segment.hpp \
	%D%/shared_copy.cpp %D%/shared_copy.hpp \
	%D%/wake_socket.hpp
endif
