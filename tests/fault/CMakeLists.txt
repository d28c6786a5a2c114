# These drive the built programs with the python3 on PATH.
foreach(name Strikes PlantedBug Resizing Preemption CutOffWorker Control Shutdown)
  add_test(NAME Fault.${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/fault_test.py ${name})
  set_tests_properties(Fault.${name} PROPERTIES
    ENVIRONMENT OCTET_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 600 LABELS fault)
endforeach()
