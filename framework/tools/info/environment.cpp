#include "tools/info/environment.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/ranges.h>

#include "support/error.hpp"
#include "support/installation.hpp"
#include "support/text.hpp"

namespace ferry::info {
namespace {

namespace fs = std::filesystem;

using Variables = std::vector<std::pair<std::string, std::string>>;

// `folder` is relative to the libraries' own.
std::string folder_with(const fs::path& folder, const char* file, const char* needs) {
    const fs::path libdir = support::find_installation().libdir;
    // In a build tree, libtool keeps each folder's files in .libs.
    const fs::path found = libdir.filename() == ".libs" ? libdir.parent_path() / folder / ".libs" : libdir / folder;
    if (!fs::exists(found / file)) {
        throw support::error(FERRY_ERR_CONFIGURATION, "there is no {}; install {} and build ferry again",
                             (found / file).string(), needs);
    }
    if (found.string().find(':') != std::string::npos) {
        throw support::error(FERRY_ERR_CONFIGURATION, "a search path cannot hold {}, which has a colon; move ferry",
                             found.string());
    }
    return found;
}

// Puts a folder before those that the variable has, or else `unset`.
Variables::value_type search_path(const char* name, const std::string& folder, const char* unset = "") {
    const char* const now = std::getenv(name);
    std::vector<std::string> folders = support::split(now != nullptr ? now : unset, ":");
    std::erase(folders, folder);
    folders.insert(folders.begin(), folder);
    return {name, fmt::to_string(fmt::join(folders, ":"))};
}

Variables for_libfabric() {
    return {search_path("FI_PROVIDER_PATH", folder_with("libfabric", "libferry-fi.so", "libfabric-dev")),
            {"FI_PROVIDER", "ferry"}};
}

// An answer has to pass through the MPI twice, and by then the peer has taken the cache line back.
Variables for_mpi_on_libfabric(const Variables& own) {
    Variables variables = for_libfabric();
    variables.emplace_back("FERRY_MCA_btl_smcuda_expect_answers", "false");
    variables.insert(variables.end(), own.begin(), own.end());
    return variables;
}

Variables for_mpich() {
    return for_mpi_on_libfabric(
        {{"MPIR_CVAR_CH4_NETMOD", "ofi"},
         // Or traffic within a node never reaches a provider.
         {"MPIR_CVAR_NOLOCAL", "1"},
         // Its receives into a list of buffers abort for structs with types like MPI_DOUBLE_INT.
         {"MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0"},
         // MPI_Finalize closes the endpoint with sends under way whose requests were freed.
         {"FI_FERRY_LINGER", "-1"}});
}

// cm over mtl/ofi is faster, but gets MPI_Mrecv and MPI_Bsend_init of derived datatypes wrong on any provider.
Variables for_openmpi5() {
    return for_mpi_on_libfabric({{"OMPI_MCA_pml", "ob1"},
                                 {"OMPI_MCA_btl", "self,ofi"},
                                 {"OMPI_MCA_btl_ofi_mode", "2"},  // messages too, not only windows
                                 // A rank that polls its own window makes no call of libfabric's.
                                 {"OMPI_MCA_btl_ofi_progress_mode", "auto"},
                                 {"OMPI_MCA_osc", "sm,rdma"},
                                 {"OMPI_MCA_opal_common_ofi_provider_include", "ferry"},
                                 // The variables that mpirun passes to other nodes; the first two are its default.
                                 {"PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_PROVIDER*,FERRY_MCA_*"}});
}

Variables for_openmpi4() {
    return {search_path("OMPI_MCA_mca_base_component_path",
                        folder_with("ferry/openmpi", "mca_pml_ferry.so", "libopenmpi-dev"), "SYSTEM_DEFAULT"),
            {"OMPI_MCA_pml", "ferry"},
            {"OMPI_MCA_btl", "ferry,self"}};
}

void print(const Variables& variables) {
    for (const auto& [name, value] : variables) {
        std::string quoted;
        for (const char letter : value) {
            quoted += letter == '\'' ? std::string{R"('\'')"} : std::string{letter};
        }
        fmt::print("export {}='{}'\n", name, quoted);
    }
}

}  // namespace

void print_environment(const std::string& software) {
    print(software == "mpich"      ? for_mpich()
          : software == "openmpi4" ? for_openmpi4()
          : software == "openmpi5" ? for_openmpi5()
                                   : for_libfabric());
}

}  // namespace ferry::info
