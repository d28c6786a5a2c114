octet_library(octet_dtype HOT SOURCES dtype.cc)
