# `cmake --install`. The programs look for their plugins in ../lib, so that folder's name is fixed.
set(programs octet octet-server octet-worker octet-rank)
install(TARGETS ${programs} RUNTIME DESTINATION bin COMPONENT octet)

foreach(plugin octet_cuda octet_parquet)
  if(TARGET ${plugin})
    set_target_properties(${plugin} PROPERTIES
      INSTALL_RPATH "$ORIGIN/octet" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${plugin} LIBRARY DESTINATION lib COMPONENT octet)
  endif()
endforeach()

# What scripts/setup fetched for the plugins, so that they work without the checkout.
if(TARGET octet_parquet)
  install(FILES ${arrow_libraries} DESTINATION lib/octet COMPONENT fetched)
endif()
if(TARGET octet_cuda AND CUDNN_LIBRARY MATCHES "/\\.deps/")
  file(GLOB cudnn_libraries ${PROJECT_SOURCE_DIR}/.deps/cudnn/lib/*.so.9)
  install(FILES ${cudnn_libraries} DESTINATION lib/octet COMPONENT fetched)
endif()

# Together, because the manual and the API are the text that examples/quickstart.yaml trains on.
install(FILES LICENSE README.md THIRD-PARTY.md DESTINATION share/octet COMPONENT octet)
install(DIRECTORY deploy docs examples DESTINATION share/octet COMPONENT octet
        USE_SOURCE_PERMISSIONS PATTERN runs EXCLUDE PATTERN __pycache__ EXCLUDE)
install(DIRECTORY proto/octet DESTINATION share/octet/proto COMPONENT octet)

set(shells bash fish zsh)
set(scripts bash-completion/completions/octet fish/vendor_completions.d/octet.fish
            zsh/site-functions/_octet)
foreach(shell script IN ZIP_LISTS shells scripts)
  cmake_path(GET script PARENT_PATH folder)
  cmake_path(GET script FILENAME name)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:octet>\" completion ${shell}
                OUTPUT_FILE \"${PROJECT_BINARY_DIR}/completion.${shell}\" COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT octet)
  install(FILES ${PROJECT_BINARY_DIR}/completion.${shell} DESTINATION share/${folder} RENAME ${name}
          COMPONENT octet)
endforeach()
