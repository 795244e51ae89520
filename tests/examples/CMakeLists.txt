# The example programs, run as a user would.

# add_example_test(NAME EXPECTED_OUTPUT PROGRAM [ARGS]). An argument that starts with DATA/ lies in
# the folder that SPOOL_DATA names; without one, the test is skipped.
function(add_example_test name expected program)
  add_test(NAME example_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect ${expected} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(example_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

set(over_90 "Test accuracy: (9[0-9]|100)\\.")
add_example_test(demo ${over_90} demo)
add_example_test(demo_ts ${over_90} demo DATA/ucr/ItalyPowerDemand_TRAIN.ts)
add_example_test(demo_npy "Test accuracy: [6-9][0-9]\\..* of 800" demo
  DATA/mnist1d/x_train.npy DATA/mnist1d/y_train.npy)
add_example_test(mnist1d "Test accuracy: 9[2-9]\\." mnist1d DATA/mnist1d --runs 5)
foreach(program tcn strided_transformer action_former ssd hrnet csn)
  add_example_test(${program} "first, [0-9.]+ at last" ${program} --steps 10)
endforeach()
add_test(NAME example_resume COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/resume $<TARGET_FILE:fcn>)
add_example_test(parallel_mistakes "stalled +replica 2" parallel_mistakes)
add_example_test(doctor "cpu: peer copy links are good" doctor)
