# Installs the C++ API: into a prefix, as the component `cpp`, and into the Python package.
#
# Both have the generator in <package>/_generator and what it reads in <package>/_data.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(STRINGS ${PROJECT_SOURCE_DIR}/src/ck_tile_py/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" version "${version}")
set(version_file ${PROJECT_BINARY_DIR}/package/ck_tile_pyConfigVersion.cmake)
write_basic_package_version_file(${version_file} VERSION ${version} COMPATIBILITY AnyNewerVersion)

# In the order in which they link.
set(families_archives)
set(archive_targets ckt_dispatcher)
foreach(name gemm conv attention planning copies measure)
  if(TARGET ckt_${name})
    list(APPEND families_archives ${name})
    list(APPEND archive_targets ckt_${name})
  endif()
endforeach()
set(scripts ${CMAKE_CURRENT_LIST_DIR}/generate.py ${CMAKE_CURRENT_LIST_DIR}/DeclareKernels.cmake)

# The arguments after the first are folders of the installation.
function(ckt_install_api component config data include archives shared)
  foreach(folder config data include archives shared)
    get_filename_component(absolute_${folder} ${${folder}} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
    file(RELATIVE_PATH to_${folder} ${absolute_config} ${absolute_${folder}})
  endforeach()
  set(config_file ${PROJECT_BINARY_DIR}/package/${component}/ck_tile_pyConfig.cmake)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Config.cmake.in ${config_file} @ONLY)
  install(FILES ${config_file} ${version_file} DESTINATION ${config} COMPONENT ${component})
  install(FILES ${scripts} DESTINATION ${data}/cmake COMPONENT ${component})
  install(TARGETS ${archive_targets} ARCHIVE DESTINATION ${archives} COMPONENT ${component})
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  set(package ${CMAKE_INSTALL_DATADIR}/ck_tile_py)
  ckt_install_api(cpp ${CMAKE_INSTALL_LIBDIR}/cmake/ck_tile_py ${package}/_data
    ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_LIBDIR})
  install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT cpp)
  install(DIRECTORY include instances DESTINATION ${package}/_data COMPONENT cpp)
  install(DIRECTORY src/ck_tile_py/_generator DESTINATION ${package} COMPONENT cpp
    PATTERN __pycache__ EXCLUDE)
endif()
# Another project's installed programs need these too.
install(TARGETS ckt_runtime ckt_code LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cpp)

if(CKT_BUILD_PYTHON)
  set(data ck_tile_py/_data)
  ckt_install_api(python ${data}/cmake ${data} ${data}/include ${data}/lib ck_tile_py)
  install(TARGETS ckt_code LIBRARY DESTINATION ck_tile_py COMPONENT python)
endif()
if(CKT_BUILD_PYTHON AND NOT SKBUILD)
  # The package that imports from <build>/python gets the same.
  set(data ${PROJECT_BINARY_DIR}/python/ck_tile_py/_data)
  file(MAKE_DIRECTORY ${data}/cmake)
  foreach(file ${scripts} ${version_file} ${PROJECT_BINARY_DIR}/package/python/ck_tile_pyConfig.cmake)
    get_filename_component(name ${file} NAME)
    file(CREATE_LINK ${file} ${data}/cmake/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${data}/lib SYMBOLIC)
  foreach(name libckt_runtime.so libckt_code.so)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/${name} ${data}/../${name} SYMBOLIC)
  endforeach()
endif()
