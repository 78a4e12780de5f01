# Python that runs in the user's interpreter travels inside the binaries, so that nothing has to find it.
# For each NAME.py in `folder`, `#include "NAME.py.h"` gives its text as a string literal.
function(embed_python target folder)
  file(GLOB modules CONFIGURE_DEPENDS ${folder}/*.py)
  foreach(module ${modules})
    get_filename_component(name ${module} NAME)
    file(READ ${module} text)
    file(CONFIGURE OUTPUT embedded/${name}.h CONTENT "R\"python(@text@)python\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${module})
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
