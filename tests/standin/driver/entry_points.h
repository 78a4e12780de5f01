#pragma once

namespace standin {

struct EntryPoint {
  const char* name;
  int since;
  int (*function)();
  int (*per_thread_twin)();
};
// Written by exports.py: each function's versions, oldest first, then an empty row.
extern const EntryPoint kEntryPoints[];

}  // namespace standin
