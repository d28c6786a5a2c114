octet_library(octet_planner
  SOURCES budget.cc cards.cc planner.cc precision_choices.cc refusal.cc search.cc step_cost.cc
  DEPS octet_engine octet_spec)
