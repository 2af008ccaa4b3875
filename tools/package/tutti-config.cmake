# tutti::tutti has tutti.h. tutti::nccl has NCCL's functions, and the program brings its own nccl.h.
get_filename_component(_tutti_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET tutti::tutti)
  add_library(tutti::tutti SHARED IMPORTED)
  set_target_properties(tutti::tutti PROPERTIES
    IMPORTED_LOCATION "${_tutti_prefix}/lib/libtutti.so.0"
    INTERFACE_INCLUDE_DIRECTORIES "${_tutti_prefix}/include")

  add_library(tutti::nccl SHARED IMPORTED)
  set_target_properties(tutti::nccl PROPERTIES
    IMPORTED_LOCATION "${_tutti_prefix}/lib/tutti/libnccl.so.2"
    INTERFACE_LINK_LIBRARIES tutti::tutti)
endif()

unset(_tutti_prefix)
