EXTRA_DIST += %D%/btl.bash %D%/mpirun.bash %D%/pml.bash %D%/programs.bash %D%/suites.bash %D%/world.hpp

mpi_programs = collectives datatypes late messages threads windows

if HAVE_OPENMPI
mpi_cppflags = -I$(srcdir)/tests -DOMPI_SKIP_MPICXX $(OPENMPI_CPPFLAGS)
check_PROGRAMS += tests/bin/mpi_collectives tests/bin/mpi_datatypes tests/bin/mpi_late tests/bin/mpi_messages \
	tests/bin/mpi_threads tests/bin/mpi_windows

tests_bin_mpi_collectives_SOURCES = %D%/collectives.cpp
tests_bin_mpi_collectives_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_collectives_LDADD = $(MPI_LIBS)
tests_bin_mpi_datatypes_SOURCES = %D%/datatypes.cpp
tests_bin_mpi_datatypes_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_datatypes_LDADD = $(MPI_LIBS)
tests_bin_mpi_late_SOURCES = %D%/late.cpp
tests_bin_mpi_late_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_late_LDADD = $(MPI_LIBS)
tests_bin_mpi_messages_SOURCES = %D%/messages.cpp
tests_bin_mpi_messages_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_messages_LDADD = $(MPI_LIBS)
tests_bin_mpi_threads_SOURCES = %D%/threads.cpp
tests_bin_mpi_threads_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_threads_LDADD = $(MPI_LIBS)
tests_bin_mpi_windows_SOURCES = %D%/windows.cpp
tests_bin_mpi_windows_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_windows_LDADD = $(MPI_LIBS)
if BUILD_CUDA
check_PROGRAMS += tests/bin/mpi_gpu
tests_bin_mpi_gpu_SOURCES = %D%/gpu.cpp
tests_bin_mpi_gpu_CPPFLAGS = $(mpi_cppflags) $(CUDA_CPPFLAGS)
tests_bin_mpi_gpu_LDADD = $(MPI_LIBS)
endif
endif

# The same for the MPICH that contrib/quickstart fetches. Open MPI 5 runs those of 4.1.
.PHONY: mpich-tests
mpich-tests: $(mpi_programs:%=tests/bin/mpich/mpi_%)
tests/bin/mpich/mpi_%: $(srcdir)/%D%/%.cpp $(srcdir)/%D%/world.hpp
	$(AM_V_CXXLD)$(MKDIR_P) $(@D) && $(CXX) -std=c++20 -pthread -DMPICH_SKIP_MPICXX -I$(srcdir)/tests -Impich/include $< \
		-Lmpich/lib -Wl,-rpath,$(abs_builddir)/mpich/lib -lmpi -o $@
