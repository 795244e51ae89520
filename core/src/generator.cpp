#include "spool/generator.h"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <utility>

#include "spool/context.h"

namespace spool {
namespace {

struct LatestGenerator {
  std::mutex mutex;
  std::shared_ptr<Generator> generator = std::make_shared<Generator>(RandomStream{});
};

LatestGenerator& get_latest() {
  static auto& latest = *new LatestGenerator;  // Static destructors may run random ops.
  return latest;
}

struct ThreadGenerator {
  std::shared_ptr<Generator> generator;
  bool is_seeded = false;
};

constinit thread_local ThreadGenerator* thread_generator = nullptr;

// A pthread key is destroyed after every thread_local object, and never by exit(). So their
// destructors, and those of static objects, find the generator as the thread left it.
ThreadGenerator& get_thread_generator() {
  if (thread_generator != nullptr) return *thread_generator;
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void*) { delete std::exchange(thread_generator, nullptr); });
    return created;
  }();
  thread_generator = new ThreadGenerator;
  pthread_setspecific(key, thread_generator);
  return *thread_generator;
}

}  // namespace

Generator& generator() {
  if (context().generator != nullptr) return *context().generator;
  ThreadGenerator& own = get_thread_generator();
  if (!own.is_seeded) {
    const std::lock_guard lock(get_latest().mutex);
    own.generator = get_latest().generator;
  }
  return *own.generator;
}

void set_random_state(RandomStream next) {
  ThreadGenerator& own = get_thread_generator();
  own = {std::make_shared<Generator>(next), true};
  const std::lock_guard lock(get_latest().mutex);
  get_latest().generator = own.generator;
}

void manual_seed(std::uint64_t seed) { set_random_state({seed, 0}); }

}  // namespace spool
