EXTRA_DIST += %D%/component.bash %D%/mpirun.bash %D%/programs.bash %D%/suites.bash %D%/world.hpp

if HAVE_OPENMPI
mpi_cppflags = -I$(srcdir)/tests -DOMPI_SKIP_MPICXX $(OPENMPI_CPPFLAGS)
check_PROGRAMS += tests/bin/mpi_collectives tests/bin/mpi_datatypes tests/bin/mpi_threads tests/bin/mpi_windows

tests_bin_mpi_collectives_SOURCES = %D%/collectives.cpp
tests_bin_mpi_collectives_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_collectives_LDADD = $(MPI_LIBS)
tests_bin_mpi_datatypes_SOURCES = %D%/datatypes.cpp
tests_bin_mpi_datatypes_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_datatypes_LDADD = $(MPI_LIBS)
tests_bin_mpi_threads_SOURCES = %D%/threads.cpp
tests_bin_mpi_threads_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_threads_LDADD = $(MPI_LIBS)
tests_bin_mpi_windows_SOURCES = %D%/windows.cpp
tests_bin_mpi_windows_CPPFLAGS = $(mpi_cppflags)
tests_bin_mpi_windows_LDADD = $(MPI_LIBS)
endif
