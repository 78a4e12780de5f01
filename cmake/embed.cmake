# Python that runs in the user's interpreter, and the report page's script and style, travel inside the binaries,
# so that nothing has to find them. For each file NAME that matches a pattern, `#include "NAME.h"` gives its text
# as a string literal, and `#include "NAME.sha256.h"` its digest in hexadecimal.
function(embed_files target)
  file(GLOB paths CONFIGURE_DEPENDS ${ARGN})
  foreach(path ${paths})
    get_filename_component(name ${path} NAME)
    file(READ ${path} text)
    string(SHA256 digest "${text}")
    file(CONFIGURE OUTPUT embedded/${name}.h CONTENT "R\"text(@text@)text\"\n" @ONLY)
    file(CONFIGURE OUTPUT embedded/${name}.sha256.h CONTENT "\"@digest@\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
