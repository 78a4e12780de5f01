# Runs at the end of `cmake --install`. Makes the bare LD_PRELOAD=libguard.so resolve, or says how to.

function(tell_loader)
  # A staged tree is not this machine's to register.
  if(NOT "$ENV{DESTDIR}" STREQUAL "")
    return()
  endif()
  get_filename_component(folder "${CMAKE_INSTALL_PREFIX}/lib" REALPATH)
  find_program(ldconfig ldconfig PATHS /sbin /usr/sbin)

  # With -N and -X it changes nothing, and only lists the folders that it searches.
  execute_process(COMMAND ${ldconfig} -N -X -v OUTPUT_VARIABLE listing ERROR_QUIET)
  string(REGEX MATCHALL "\n/[^:\n]*" searched "\n${listing}")
  foreach(entry ${searched})
    string(STRIP "${entry}" entry)
    get_filename_component(entry "${entry}" REALPATH)
    if(entry STREQUAL folder)
      execute_process(COMMAND ${ldconfig} -X RESULT_VARIABLE failed ERROR_VARIABLE complaint ERROR_STRIP_TRAILING_WHITESPACE)
      if(failed)
        message(NOTICE "LD_PRELOAD=libguard.so will work once you have run: sudo ldconfig\n  (${complaint})")
      else()
        message(STATUS "Ran ldconfig: LD_PRELOAD=libguard.so now works")
      endif()
      return()
    endif()
  endforeach()

  message(NOTICE "The loader does not search ${folder}. Use LD_PRELOAD=${folder}/libguard.so,\n"
    "or make the bare LD_PRELOAD=libguard.so work with one of:\n"
    "  export LD_LIBRARY_PATH=${folder}\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\n"
    "  echo ${folder} | sudo tee /etc/ld.so.conf.d/libguard.conf && sudo ldconfig")
endfunction()

tell_loader()
