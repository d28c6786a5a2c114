octet_library(octet_planner
  SOURCES budget.cc cards.cc layout_report.cc measured_rates.cc parallel_choices.cc planner.cc
          precision_choices.cc refusal.cc search.cc stage_cost.cc step_cost.cc
  DEPS octet_engine octet_spec)
