// Which HIP runtime is opened, and what is said when there is no GPU.
// STAND_IN and OLD_STAND_IN are the paths of the two builds of hip_stand_in.cpp.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "check.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"

using namespace ckt;
namespace fs = std::filesystem;

namespace {

// A process keeps the first GPUs that it finds, so each case has a process, and a folder, of its
// own.
template <class Case>
void in_new_process(Case run_case) {
  const fs::path folder = fs::temp_directory_path() / join("ckt_discovery_", getpid());
  fs::create_directories(folder / "lib");
  const pid_t child = fork();
  if (child == 0) {
    try {
      unsetenv("CK_TILE_HIP_LIBRARY");
      fs::current_path(folder);
      run_case();
      std::exit(0);
    } catch (const check::Failure& failure) {
      std::printf("%s\n", failure.message.c_str());
    } catch (const std::exception& error) {
      std::printf("%s\n", error.what());
    }
    std::exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  fs::remove_all(folder);
  CHECK(status == 0);
}

void set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

void load_copy(const char* library, const char* name) {
  fs::copy(library, name);
  CHECK(dlopen(fs::absolute(name).c_str(), RTLD_NOW));
}

// Tells the two builds apart.
void check_has_pools(Gpu& device) { device.release(device.allocate(1, nullptr), nullptr); }

}  // namespace

TEST(a_named_library_that_does_not_open_has_no_substitute) {
  in_new_process([] {
    load_copy(STAND_IN, "libamdhip64.so");
    set("CK_TILE_HIP_LIBRARY", "/no/such/library.so");
    CHECK(gpus().empty());
    const char* complaint = "HIP: CK_TILE_HIP_LIBRARY=/no/such/library.so does not open";
    CHECK_THROWS(DeviceError, complaint, gpu(0));
    CHECK_THROWS(DeviceError, complaint, gpu(Backend::hip, 0));
  });
}

TEST(a_named_library_that_is_not_hip_is_reported) {
  in_new_process([] {
    set("CK_TILE_HIP_LIBRARY", "libm.so.6");
    CHECK_THROWS(DeviceError, "has no hipGetDeviceCount", gpu(0));
  });
}

TEST(a_named_library_comes_before_a_loaded_one) {
  in_new_process([] {
    load_copy(OLD_STAND_IN, "libamdhip64.so");
    set("CK_TILE_HIP_LIBRARY", STAND_IN);
    check_has_pools(gpu(0));
  });
}

TEST(a_loaded_library_comes_before_an_installed_one) {
  in_new_process([] {
    fs::copy(OLD_STAND_IN, "lib/libamdhip64.so.7");
    set("ROCM_PATH", fs::current_path());
    load_copy(STAND_IN, "libamdhip64.so");
    check_has_pools(gpu(0));
  });
}

TEST(the_newest_library_under_rocm_path_is_found) {
  in_new_process([] {
    if (dlopen("libamdhip64.so.7", RTLD_LAZY)) return;  // The machine's own comes first.
    fs::copy(OLD_STAND_IN, "lib/libamdhip64.so.6");
    fs::copy(STAND_IN, "lib/libamdhip64.so.7");
    set("ROCM_PATH", fs::current_path());
    CHECK(gpu(0).info().name == "Stand-in 0");
    check_has_pools(gpu(0));
  });
}

TEST(without_a_device_each_runtime_answers) {
  for (const char* library : {STAND_IN, OLD_STAND_IN}) {
    in_new_process([&] {
      set("CK_TILE_HIP_LIBRARY", library);
      set("HIP_STAND_IN_DEVICES", "");
      CHECK(gpus().empty());
      CHECK_THROWS(DeviceError, "HIP: no device (hipGetDeviceCount failed with error 100", gpu(0));
      CHECK_THROWS(DeviceError, "CUDA: no d", gpu(0));  // No driver, or no device.
      CHECK_THROWS(DeviceError, "no ROCm-capable device", gpu(Backend::hip, 0));
    });
  }
}

TEST(a_failure_to_find_gpus_is_not_remembered) {
  in_new_process([] {
    set("CK_TILE_HIP_LIBRARY", STAND_IN);
    set("HIP_STAND_IN_FAIL", "hipGetDevicePropertiesR0600");
    CHECK_THROWS(DeviceError, "hipGetDevicePropertiesR0600 failed", gpu(0));
    CHECK(gpus().size() == 2);
  });
}

TEST(a_failure_to_make_the_pool_is_not_remembered) {
  in_new_process([] {
    set("CK_TILE_HIP_LIBRARY", STAND_IN);
    for (const char* call : {"hipMemPoolCreate", "hipMemPoolSetAttribute"}) {
      set("HIP_STAND_IN_FAIL", call);
      CHECK_THROWS(DeviceError, call, check_has_pools(gpu(0)));
    }
    check_has_pools(gpu(0));
  });
}

TEST(an_old_runtime_fails_only_where_it_lacks_a_call) {
  in_new_process([] {
    set("CK_TILE_HIP_LIBRARY", OLD_STAND_IN);
    CHECK(gpu(0).info().arch == "gfx942" && gpu(1).info().arch == "gfx1100");
    CHECK_THROWS(DeviceError, "has no hipMemPoolCreate; a newer", check_has_pools(gpu(0)));
    gpu(0).release_unordered(gpu(0).allocate_unordered(1));
  });
}

TEST(asking_for_a_cuda_gpu_leaves_hip_closed) {
  in_new_process([] {
    set("CK_TILE_HIP_LIBRARY", STAND_IN);
    CHECK_THROWS(DeviceError, "CUDA: no d", gpu(Backend::cuda, 0));
    CHECK(!dlopen(STAND_IN, RTLD_NOW | RTLD_NOLOAD));
  });
}

TEST(nothing_calls_the_runtime_at_exit) {
  in_new_process([] {
    // Registered first, so it runs after the destructor of anything that discovery makes.
    std::atexit([] {
      if (fs::exists("calls_at_exit")) std::_Exit(1);
    });
    set("CK_TILE_HIP_LIBRARY", STAND_IN);
    check_has_pools(gpu(1));
    set("HIP_STAND_IN_LOG", "calls_at_exit");
  });
}
