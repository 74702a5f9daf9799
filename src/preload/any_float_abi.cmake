# cmake -DLIBRARY=FILE -DCPU=NAME -P any_float_abi.cmake
#
# glibc's loader refuses a library that is marked for another floating-point ABI than the program's.
# This one has no floating point, so it suits any; but linkers have no option to say so.
function(clear_byte offset)
  execute_process(COMMAND dd if=/dev/zero "of=${LIBRARY}" bs=1 count=1 "seek=${offset}" conv=notrunc
    ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(read_word offset result)
  file(READ "${LIBRARY}" word OFFSET ${offset} LIMIT 4 HEX)
  if(is_little_endian)
    string(REGEX REPLACE "(..)(..)(..)(..)" "\\4\\3\\2\\1" word "${word}")
  endif()
  math(EXPR word "0x${word}")
  set(${result} ${word} PARENT_SCOPE)
endfunction()

file(READ "${LIBRARY}" byte_order OFFSET 5 LIMIT 1 HEX)
string(COMPARE EQUAL "${byte_order}" 01 is_little_endian)

if(CPU MATCHES "^arm" AND is_little_endian)
  clear_byte(37) # of e_flags: EF_ARM_ABI_FLOAT_SOFT and EF_ARM_ABI_FLOAT_HARD
elseif(CPU MATCHES "^mips")
  read_word(28 first_segment)
  foreach(index RANGE 15)
    math(EXPR segment "${first_segment} + 32 * ${index}")
    read_word(${segment} type)
    if(type EQUAL 0x70000003) # PT_MIPS_ABIFLAGS, whose eighth byte is fp_abi
      math(EXPR segment "${segment} + 4")
      read_word(${segment} flags)
      math(EXPR flags "${flags} + 7")
      clear_byte(${flags})
      break()
    endif()
  endforeach()
endif()
