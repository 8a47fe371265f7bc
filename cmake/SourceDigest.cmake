# cmake -DOUTPUT=FILE -P SourceDigest.cmake SOURCE...
#
# Writes a hash of the sources as C++. The cache's keys hold it, so a kiln that has been changed is
# never served the code of another, and builds of the same sources share their entries.
set(hashes "")
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(index RANGE 4 ${last})
  file(SHA256 ${CMAKE_ARGV${index}} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest ${hashes})
file(WRITE ${OUTPUT}
  "namespace kiln::driver { extern const char kSourceDigest[] = \"${digest}\"; }\n")
