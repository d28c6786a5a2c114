octet_test(planner_test SOURCES planner_test.cc DEPS octet_planner octet_test_rig)
