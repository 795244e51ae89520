#pragma once

namespace spool {

/// Whether this is the process's initial thread, whose thread_local destructors run inside exit().
bool is_main_thread();

/// Whether the main thread has called exit() or returned from main(). It is true before the first
/// static destructor or atexit handler runs.
bool has_exit_begun();

}  // namespace spool
