pkginclude_HEADERS = \
	%D%/include/ferry/accelerator.h \
	%D%/include/ferry/btl.h \
	%D%/include/ferry/error.hpp \
	%D%/include/ferry/ferry.h \
	%D%/include/ferry/ferry.hpp \
	%D%/include/ferry/flags.hpp \
	%D%/include/ferry/plugin.h \
	%D%/include/ferry/serialization.hpp \
	%D%/include/ferry/types.h

cppincludedir = $(pkgincludedir)/cpp
cppinclude_HEADERS = \
	%D%/include/ferry/cpp/active_message.hpp \
	%D%/include/ferry/cpp/borrowed.hpp \
	%D%/include/ferry/cpp/call.hpp \
	%D%/include/ferry/cpp/completion.hpp \
	%D%/include/ferry/cpp/context.hpp \
	%D%/include/ferry/cpp/group.hpp \
	%D%/include/ferry/cpp/live_workers.hpp \
	%D%/include/ferry/cpp/memory.hpp \
	%D%/include/ferry/cpp/message.hpp \
	%D%/include/ferry/cpp/one_sided.hpp \
	%D%/include/ferry/cpp/shape.hpp \
	%D%/include/ferry/cpp/tagged.hpp \
	%D%/include/ferry/cpp/values.hpp \
	%D%/include/ferry/cpp/worker.hpp \
	%D%/include/ferry/cpp/worker_state.hpp

rmaincludedir = $(pkgincludedir)/rma
rmainclude_HEADERS = \
	%D%/include/ferry/rma/allocator.hpp \
	%D%/include/ferry/rma/eligible.hpp \
	%D%/include/ferry/rma/object.hpp \
	%D%/include/ferry/rma/pool.hpp \
	%D%/include/ferry/rma/vector.hpp

serializationincludedir = $(pkgincludedir)/serialization
serializationinclude_HEADERS = \
	%D%/include/ferry/serialization/courier.hpp \
	%D%/include/ferry/serialization/dispatcher.hpp \
	%D%/include/ferry/serialization/executor.hpp \
	%D%/include/ferry/serialization/failures.hpp \
	%D%/include/ferry/serialization/format.hpp \
	%D%/include/ferry/serialization/future.hpp \
	%D%/include/ferry/serialization/incoming.hpp \
	%D%/include/ferry/serialization/input.hpp \
	%D%/include/ferry/serialization/outgoing.hpp \
	%D%/include/ferry/serialization/output.hpp \
	%D%/include/ferry/serialization/outcome.hpp \
	%D%/include/ferry/serialization/ownership.hpp \
	%D%/include/ferry/serialization/reader.hpp \
	%D%/include/ferry/serialization/signature.hpp \
	%D%/include/ferry/serialization/when_all.hpp \
	%D%/include/ferry/serialization/writer.hpp

kitincludedir = $(pkgincludedir)/kit
kitinclude_HEADERS = \
	%D%/include/ferry/kit/accelerator.hpp \
	%D%/include/ferry/kit/access.hpp \
	%D%/include/ferry/kit/blocks.hpp \
	%D%/include/ferry/kit/btl.hpp \
	%D%/include/ferry/kit/descriptors.hpp \
	%D%/include/ferry/kit/devices.hpp \
	%D%/include/ferry/kit/foreign.hpp \
	%D%/include/ferry/kit/hazard.hpp \
	%D%/include/ferry/kit/ip.hpp \
	%D%/include/ferry/kit/liveness.hpp \
	%D%/include/ferry/kit/memcheck.hpp \
	%D%/include/ferry/kit/neighbour.hpp \
	%D%/include/ferry/kit/plugin.hpp \
	%D%/include/ferry/kit/posix.hpp \
	%D%/include/ferry/kit/ring.hpp \
	%D%/include/ferry/kit/service_thread.hpp \
	%D%/include/ferry/kit/shared_file.hpp \
	%D%/include/ferry/kit/spin.hpp \
	%D%/include/ferry/kit/string_copy.hpp \
	%D%/include/ferry/kit/thread.hpp

# ferry_info, ferry_run and the unit tests link this too, to reach what libferry hides.
noinst_LTLIBRARIES += lib/libframework.la
lib_libframework_la_LIBADD = $(FMT_LIBS) $(HWLOC_LIBS) -lltdl
lib_libframework_la_SOURCES = \
	%D%/support/scope_exit.hpp \
	%D%/support/blocks.hpp \
	%D%/support/clock.hpp \
	%D%/support/copy.cpp %D%/support/copy.hpp \
	%D%/support/error.cpp %D%/support/error.hpp \
	%D%/support/host.cpp %D%/support/host.hpp \
	%D%/support/installation.cpp %D%/support/installation.hpp \
	%D%/support/list.hpp \
	%D%/support/loader_watch.cpp %D%/support/loader_watch.hpp \
	%D%/support/log.cpp %D%/support/log.hpp \
	%D%/support/mappings.cpp %D%/support/mappings.hpp \
	%D%/support/packing.hpp \
	%D%/support/pool.hpp \
	%D%/support/process_wide.cpp %D%/support/process_wide.hpp \
	%D%/support/random.hpp \
	%D%/support/shared_library.cpp %D%/support/shared_library.hpp \
	%D%/support/task_thread.cpp %D%/support/task_thread.hpp \
	%D%/support/text.cpp %D%/support/text.hpp \
	%D%/support/topology.cpp %D%/support/topology.hpp \
	%D%/support/unmap_monitor.cpp %D%/support/unmap_monitor.hpp \
	%D%/mca/parameter_file.cpp %D%/mca/parameter_file.hpp \
	%D%/mca/registry.cpp %D%/mca/registry.hpp \
	%D%/mca/repository.cpp %D%/mca/repository.hpp \
	%D%/mca/selection.cpp %D%/mca/selection.hpp \
	%D%/mca/setting.hpp \
	%D%/mca/sources.cpp %D%/mca/sources.hpp \
	%D%/mca/text_file.cpp %D%/mca/text_file.hpp \
	%D%/mca/value.cpp %D%/mca/value.hpp \
	%D%/bootstrap/bootstrap.cpp %D%/bootstrap/bootstrap.hpp \
	%D%/bootstrap/ferry_run.cpp %D%/bootstrap/ferry_run.hpp \
	%D%/bootstrap/launcher_protocol.hpp \
	%D%/bootstrap/pmix.cpp %D%/bootstrap/pmix.hpp \
	%D%/memory/accelerators.cpp %D%/memory/accelerators.hpp \
	%D%/memory/atomic_claims.cpp %D%/memory/atomic_claims.hpp \
	%D%/memory/heap.cpp %D%/memory/heap.hpp \
	%D%/memory/regions.cpp %D%/memory/regions.hpp \
	%D%/memory/registration_cache.cpp %D%/memory/registration_cache.hpp \
	%D%/base/base.hpp \
	%D%/base/capabilities.cpp %D%/base/capabilities.hpp \
	%D%/base/device_order.cpp %D%/base/device_order.hpp \
	%D%/base/host_services.cpp %D%/base/host_services.hpp \
	%D%/base/modules.cpp %D%/base/modules.hpp \
	%D%/base/plugins.cpp %D%/base/plugins.hpp \
	%D%/base/protocol.hpp \
	%D%/base/settings.cpp %D%/base/settings.hpp \
	%D%/base/tuning.cpp %D%/base/tuning.hpp \
	%D%/wireup/address.cpp %D%/wireup/address.hpp \
	%D%/wireup/address_server.cpp \
	%D%/wireup/directory.cpp %D%/wireup/directory.hpp \
	%D%/wireup/peer_kinds.cpp %D%/wireup/peer_kinds.hpp \
	%D%/wireup/endpoint_config.cpp %D%/wireup/endpoint_config.hpp \
	%D%/wireup/routes.cpp \
	%D%/wireup/short_address.cpp %D%/wireup/short_address.hpp \
	%D%/wireup/wireup.hpp \
	%D%/core/checksum.cpp %D%/core/checksum.hpp \
	%D%/core/completion_dispatcher.cpp %D%/core/completion_dispatcher.hpp \
	%D%/core/continuation.hpp \
	%D%/core/core.hpp \
	%D%/core/counters.cpp %D%/core/counters.hpp \
	%D%/core/credits.hpp \
	%D%/core/departures.cpp %D%/core/departures.hpp \
	%D%/core/endpoint.cpp %D%/core/endpoint.hpp \
	%D%/core/endpoint_send.cpp \
	%D%/core/endpoint_table.cpp %D%/core/endpoint_table.hpp \
	%D%/core/header.hpp \
	%D%/core/interfaces.cpp %D%/core/interfaces.hpp \
	%D%/core/lane.hpp \
	%D%/core/layer.hpp \
	%D%/core/packet.hpp \
	%D%/core/pending_queue.hpp \
	%D%/core/pending_send.hpp \
	%D%/core/scheduler.hpp \
	%D%/core/stall_report.cpp %D%/core/stall_report.hpp \
	%D%/core/watches.cpp %D%/core/watches.hpp \
	%D%/core/worker.cpp %D%/core/worker.hpp \
	%D%/core/worker_receive.cpp \
	%D%/device/buffer.cpp %D%/device/buffer.hpp \
	%D%/device/chunk_pool.cpp %D%/device/chunk_pool.hpp \
	%D%/device/device.hpp \
	%D%/device/shared_chunks.cpp %D%/device/shared_chunks.hpp \
	%D%/device/staging.cpp %D%/device/staging.hpp \
	%D%/device/stream_order.cpp %D%/device/stream_order.hpp \
	%D%/rma/accumulate.cpp %D%/rma/accumulate.hpp \
	%D%/rma/block_cursor.cpp %D%/rma/block_cursor.hpp \
	%D%/rma/emulation_initiator.cpp %D%/rma/emulation_initiator.hpp \
	%D%/rma/emulation_target.cpp %D%/rma/emulation_target.hpp \
	%D%/rma/exposed_buffer.cpp %D%/rma/exposed_buffer.hpp \
	%D%/rma/get_method.hpp %D%/rma/get_stream.cpp %D%/rma/get_stream.hpp \
	%D%/rma/leases.cpp %D%/rma/leases.hpp \
	%D%/rma/one_sided.cpp %D%/rma/one_sided.hpp \
	%D%/rma/rma.hpp \
	%D%/rma/transfer.cpp %D%/rma/transfer.hpp \
	%D%/rma/transfer_device.cpp %D%/rma/transfer_packing.cpp %D%/rma/transfer_stages.cpp \
	%D%/rma/transfer_staging.cpp \
	%D%/rma/transfers.cpp %D%/rma/transfers.hpp \
	%D%/rma/wire.hpp \
	%D%/am/am.hpp \
	%D%/am/frame.cpp %D%/am/frame.hpp \
	%D%/am/framed_sender.cpp %D%/am/framed_sender.hpp \
	%D%/am/long_puts.cpp %D%/am/long_puts.hpp \
	%D%/am/mailbox.cpp %D%/am/mailbox.hpp \
	%D%/am/mailbox_module.cpp %D%/am/mailbox_module.hpp \
	%D%/am/receiver.cpp %D%/am/receiver.hpp \
	%D%/am/sealed_record.cpp %D%/am/sealed_record.hpp \
	%D%/am/sender.cpp %D%/am/sender.hpp \
	%D%/tag/eager_credits.cpp %D%/tag/eager_credits.hpp \
	%D%/tag/hash_queue.hpp \
	%D%/tag/matching.hpp \
	%D%/tag/peer.cpp %D%/tag/peer.hpp \
	%D%/tag/receiver.cpp %D%/tag/receiver.hpp \
	%D%/tag/receiver_untagged.cpp \
	%D%/tag/receiver_wire.cpp \
	%D%/tag/operation.cpp %D%/tag/operation.hpp \
	%D%/tag/matched_receives.cpp %D%/tag/matched_receives.hpp \
	%D%/tag/runt.hpp \
	%D%/tag/sender.cpp %D%/tag/sender.hpp \
	%D%/tag/sender_data.cpp \
	%D%/tag/sender_rendezvous.cpp \
	%D%/tag/tag.hpp \
	%D%/tag/wire.hpp \
	%D%/collective/collective.hpp \
	%D%/collective/collectives.cpp %D%/collective/collectives.hpp \
	%D%/collective/group.cpp %D%/collective/group.hpp \
	%D%/collective/members.cpp %D%/collective/members.hpp \
	%D%/collective/reduction.cpp %D%/collective/reduction.hpp \
	%D%/collective/schedule.cpp %D%/collective/schedule.hpp \
	%D%/collective/topology.cpp %D%/collective/topology.hpp \
	%D%/collective/wire.hpp \
	%D%/progress/memory_watch.cpp %D%/progress/memory_watch.hpp \
	%D%/progress/progress.hpp \
	%D%/progress/progress_thread.cpp %D%/progress/progress_thread.hpp \
	%D%/progress/waiter.cpp %D%/progress/waiter.hpp \
	%D%/progress/worker_lock.hpp \
	%D%/api/am_calls.cpp \
	%D%/api/arguments.hpp \
	%D%/api/calls.hpp \
	%D%/api/context.cpp %D%/api/context.hpp \
	%D%/api/collective_calls.cpp \
	%D%/api/context_address.cpp \
	%D%/api/context_calls.cpp \
	%D%/api/context_collectives.cpp \
	%D%/api/context_job.cpp \
	%D%/api/forks.cpp %D%/api/forks.hpp \
	%D%/api/rma_calls.cpp \
	%D%/api/routes.cpp \
	%D%/api/device_calls.cpp \
	%D%/api/tag_calls.cpp \
	%D%/api/worker.cpp %D%/api/worker.hpp \
	%D%/api/worker_calls.cpp

lib_LTLIBRARIES = lib/libferry.la
lib_libferry_la_SOURCES =
nodist_EXTRA_lib_libferry_la_SOURCES = link-as-cxx.cpp
lib_libferry_la_LIBADD = lib/libframework.la
lib_libferry_la_LDFLAGS = -version-info 2:0:0 -Wl,--version-script=$(srcdir)/%D%/api/exports.map
EXTRA_DIST += %D%/api/exports.map

pkglib_LTLIBRARIES += lib/ferry/marker.la
lib_ferry_marker_la_SOURCES = %D%/support/marker.c
lib_ferry_marker_la_LDFLAGS = -module -avoid-version

BUILT_SOURCES = configured.h
CLEANFILES += configured.h
configured.h: Makefile
	$(AM_V_GEN)printf '#define FERRY_%s "%s"\n' \
	    VERSION '$(VERSION)' PREFIX '$(prefix)' BINDIR '$(bindir)' LIBDIR '$(libdir)' \
	    INCLUDEDIR '$(includedir)' MANDIR '$(mandir)' SYSCONFDIR '$(sysconfdir)' HOST '$(host)' \
	    CXX '$(CXX)' CXXFLAGS '$(CXXFLAGS)' CONFIGURE_ARGUMENTS '$(CONFIGURE_ARGUMENTS)' \
	    PMIX_LIBDIR '$(PMIX_LIBDIR)' >$@
