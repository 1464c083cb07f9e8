# Builds the simulations of streams, units and lanes on copies of the real sources with bugs planted
# in them. Each bug is off until planted_bugs.cc turns it on.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/src/client/*.cc ${PROJECT_SOURCE_DIR}/src/services/worker/streams/*.cc
  ${PROJECT_SOURCE_DIR}/src/units/*.cc)

# While the bug NAME is on, the expression RIGHT in the source FILE gives way to WRONG.
function(plant name file right wrong)
  set(original ${PROJECT_SOURCE_DIR}/src/${file})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${file})
  if(NOT DEFINED text_of_${file})
    file(READ ${original} text_of_${file})
  endif()
  string(FIND "${text_of_${file}}" "${right}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "${file} no longer holds '${right}'. Plant the bug '${name}' in what took its place.")
  endif()
  string(REPLACE "${right}" "(planted_bug == \"${name}\" ? ${wrong} : ${right})"
    text_of_${file} "${text_of_${file}}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  list(TRANSFORM sources REPLACE "^.*/src/${file}$" ${copy})
  list(APPEND files ${file})
  return(PROPAGATE sources files text_of_${file})
endfunction()

plant(ReaderAcknowledgesOnArrival client/links/stream_link.cc
  "CountTaken(span / 4)" "received_")
plant(ReaderDropsWhatItHoldsOnResuming client/links/stream_link.cc "opened.resumed()" "false")
plant(ReaderIgnoresARecall client/links/stream_link.cc "frame.recall()" "false")
plant(WorkerForgetsADisconnectedReader services/worker/streams/stream_server.cc
  "reader.subscription->held() == 0" "true")
plant(WorkerResumesPastLostFrames services/worker/streams/subscription.cc
  "sent_ = received" "sent_ = furthest_sent_")
plant(WorkerEndsBeforeAllIsAcknowledged services/worker/streams/first_come_stream_server.cc
  "unacknowledged_ == 0" "true")
plant(WorkerNeverRecalls services/worker/streams/first_come_stream_server.cc
  "now - standing.last_dealt < kRecallDelay" "true")
plant(WorkerReclaimsAtOnce services/worker/streams/first_come_stream_server.cc
  "!needed && now - since < kLongestAbsence" "false")
plant(WorkerDealsASilentReadersRecordsByItself services/worker/streams/first_come_stream_server.cc
  "context().reporter != nullptr" "false")
plant(ReaderHidesAForfeit client/epoch/first_come_tasks.cc "records > 0" "false")
plant(LedgerIgnoresClaims units/ledger.cc "claim.runs().empty()" "true")
plant(LedgerLetsEveryTaskFlush units/ledger_wishes.cc
  "MembersOf(holder.record.batch_group()) == 1" "true")
plant(ResumingForgetsWhoseTurnItIs units/lanes/course.cc "PassTurn(turn())" "PassTurn(0)")
plant(StateCountsAStepTooMany units/lanes/sequence.cc
  "log_.front().step < steps" "log_.front().step <= steps")
plant(RanksNeverShareTheLastTwoSteps units/lanes/closing.cc "rest < ranks" "false")

list(REMOVE_DUPLICATES files)
foreach(file ${files})
  file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${file}
    CONTENT "#include \"simulation/planted/planted_bug.h\"\n${text_of_${file}}")
endforeach()

add_library(planted_sources OBJECT ${sources})
set_target_properties(planted_sources PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(planted_sources PUBLIC ../..)
target_compile_options(planted_sources PUBLIC -O0)
target_link_libraries(planted_sources PUBLIC feedline_services)

add_executable(planted_bugs planted_bugs.cc)
set_target_properties(planted_bugs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
target_link_libraries(planted_bugs PRIVATE planted_sources GTest::gmock_main)
# The copies come first, and so take the place of the library's own.
target_link_options(planted_bugs PRIVATE LINKER:--allow-multiple-definition)
add_test(NAME planted_bugs COMMAND planted_bugs --gtest_brief=1)
