# Bundles page/ into the three files that page.c embeds.
if(STINT_AGENT)
  return()
endif()

find_program(ESBUILD esbuild REQUIRED)
pkg_check_modules(DEFLATE REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(CURSES REQUIRED IMPORTED_TARGET ncursesw)
target_link_libraries(stint_host PRIVATE PkgConfig::DEFLATE)
target_link_libraries(stint PRIVATE PkgConfig::CURSES)

set(PAGE_FOLDER "${PROJECT_BINARY_DIR}/page")
set(PAGE_FILES "${PAGE_FOLDER}/index.html" "${PAGE_FOLDER}/style.css" "${PAGE_FOLDER}/main.js")
stint_glob(PAGE_SOURCES src/view/page/*.* src/view/page/*/*.*)
add_custom_command(OUTPUT ${PAGE_FILES}
  COMMAND "${ESBUILD}" index.html style.css main.ts --bundle --minify --format=esm --target=es2021
    --loader:.html=copy --log-level=warning "--outdir=${PAGE_FOLDER}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/src/view/page"
  DEPENDS ${PAGE_SOURCES} COMMENT "Bundling the page" VERBATIM)
set_source_files_properties(src/view/page.c PROPERTIES
  OBJECT_DEPENDS "${PAGE_FILES}" COMPILE_DEFINITIONS PAGE_FOLDER="${PAGE_FOLDER}")
