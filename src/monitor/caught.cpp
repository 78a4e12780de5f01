#include "monitor/caught.h"

#include <unistd.h>

#include "journal/shared.h"
#include "journal/system.h"
#include "monitor/lifecycle.h"
#include "monitor/state.h"
#include "process/except_blocks.h"
#include "process/python_objects.h"
#include "process/python_stack.h"
#include "process/raised_error.h"
#include "process/recording.h"

namespace guard {
namespace {

using ErrorText = decltype(CaughtError::text);

bool records_caught_errors() {
  return is_awake() && shared::load(own_journal().identity.role) == Role::kRank;
}

bool tells_of_no_memory(std::string_view text) {
  return std::ranges::any_of(
      std::array{"out of memory", "OutOfMemoryError", "can't allocate memory", "_ALLOC_FAILED"},
      [&](const char* words) { return text.find(words) != std::string_view::npos; });
}

// One exception is seen many times while it is handled.
bool is_recorded(const CaughtError& error, std::string_view text) {
  const Counters& counters = own_journal().counters;
  return error.time != 0 && error.calls == shared::load(counters.calls) &&
         error.backward_passes == shared::load(counters.backward_passes) &&
         (text.starts_with(error.text.data()) || std::string_view(error.text.data()).starts_with(text));
}

// The GIL keeps other writers out.
void record_caught(CaughtError Caught::*kind, std::string_view text, StackId stack, bool is_exiting = false) {
  Journal& journal = own_journal();
  Caught caught = journal.caught;
  ++caught.serial;
  caught.*kind = {.time = now(),
                  .calls = shared::load(journal.counters.calls),
                  .backward_passes = shared::load(journal.counters.backward_passes),
                  .stack = stack,
                  .count = (caught.*kind).count + 1};
  shared::set_text((caught.*kind).text, text.substr(0, text.find('\n')));
  if (kind == &Caught::parting) caught.is_exiting = is_exiting ? 1 : 0;
  shared::publish(journal.caught, caught);
}

bool may_end_process(const HandledException& exception) {
  return exception && thread_id() == getpid() && exception.type() != "SystemExit" &&
         exception.type() != "KeyboardInterrupt";
}

void record_parting(const HandledException& exception, bool is_exiting) {
  // Reading a traceback is one event for each of its frames.
  static constinit const void* logged = nullptr;
  static constinit Nanos logged_at = 0;
  if (!is_exiting && logged == exception.object() && now() - logged_at < 10 * kMillisecond) return;
  const std::string message = python::text_of(exception.object());
  record_caught(&Caught::parting, std::string(exception.type()) + (message.empty() ? "" : ": " + message),
                exception.record_traceback(), is_exiting);
  logged = exception.object();
  logged_at = now();
}

void on_except_block(const HandledException& exception, Handling handling) {
  if (!records_caught_errors()) return;
  // For those that PyTorch did not raise, such as Triton's.
  ErrorText buffer{};
  if (const std::string_view text = exception.text(buffer);
      tells_of_no_memory(text) && !is_recorded(own_journal().caught.out_of_memory, text))
    record_caught(&Caught::out_of_memory, text, exception.record_traceback());
  if (handling != Handling::kCollecting && may_end_process(exception))
    record_parting(exception, handling == Handling::kExiting);
}

}  // namespace

void watch_caught_exceptions() { set_except_block_handler(on_except_block); }

void note_torch_error() {
  if (!records_caught_errors()) return;
  shielded([] {
    if (const std::string text = describe_raised_error(); tells_of_no_memory(text))
      record_caught(&Caught::out_of_memory, text, record_own_stack());
  });
}

void record_reason_for_immediate_exit() {
  if (!records_caught_errors()) return;
  const HandledException exception = HandledException::find();
  if (!may_end_process(exception)) return;
  ErrorText buffer{};
  record_caught(&Caught::parting, exception.text(buffer), exception.record_traceback(), true);
}

}  // namespace guard
