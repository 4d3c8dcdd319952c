// Initialisation, the switches, the lock and error reporting.
#include "driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <string>

namespace standin {

std::vector<int> visible_devices(const char* list);

namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
std::atomic<pid_t> initialised_by{0};

double number_from(const char* variable, double otherwise) {
  const char* text = getenv(variable);
  return text && *text ? atof(text) : otherwise;
}

int driver_version() { return number_from("STANDIN_VERSION", CUDA_VERSION); }

void read_settings() {
  double delay = number_from("STANDIN_DELAY_MS", 0);
  settings.delay_ms[kUpload] = number_from("STANDIN_DELAY_UPLOAD_MS", delay);
  settings.delay_ms[kKernel] = number_from("STANDIN_DELAY_KERNEL_MS", delay);
  settings.delay_ms[kCopy] = number_from("STANDIN_DELAY_COPY_MS", delay);
  settings.delay_ms[kDownload] = number_from("STANDIN_DELAY_DOWNLOAD_MS", delay);
  settings.delay_ms[kOther] = delay;

  const char* no_ipc = getenv("STANDIN_NO_IPC");
  settings.ipc_export = !number_from("STANDIN_NO_IPC", 0);
  settings.ipc_open = settings.ipc_export && !(no_ipc && strcmp(no_ipc, "open") == 0);
  settings.peer = !number_from("STANDIN_NO_PEER", 0);
  settings.exclusive_of = number_from("STANDIN_EXCLUSIVE_OF", 0);
  settings.memory_bytes = number_from("STANDIN_MEMORY_MB", 8192) * (1 << 20);
  settings.failing_launch = number_from("STANDIN_FAIL_LAUNCH", 0);
  settings.ignored_barrier = number_from("STANDIN_IGNORE_BARRIER", 0);
  settings.version = driver_version();
  settings.mig = number_from("STANDIN_MIG", 0);
  settings.crash_on_stale_stream = number_from("STANDIN_STALE_STREAMS_CRASH", 0);
  const char *full_while = getenv("STANDIN_FULL_WHILE"), *log = getenv("STANDIN_LOG");
  settings.full_while = full_while ? full_while : "";
  settings.log = log ? open(log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
  settings.visible = visible_devices(getenv("CUDA_VISIBLE_DEVICES"));
}

struct ErrorText {
  const char* name;
  std::string description;
};

const ErrorText* text_of(CUresult error) {
  static const auto& texts = *[] {
    auto* texts = new std::map<CUresult, ErrorText>;
    const std::pair<int, const char*> names[] = {
#define ERROR(name, code) {code, #name},
#include "errors.inc"
    };
    for (auto [code, name] : names) {
      std::string words = code ? name + strlen("CUDA_ERROR_") : "no error";
      for (char& letter : words) letter = letter == '_' ? ' ' : tolower(letter);
      (*texts)[CUresult(code)] = {name, words};
    }
    return texts;
  }();
  auto found = texts.find(error);
  return found == texts.end() ? nullptr : &found->second;
}

}  // namespace

Locked::Locked() { pthread_mutex_lock(&mutex); }
Locked::~Locked() { pthread_mutex_unlock(&mutex); }
Unlocked::Unlocked() { pthread_mutex_unlock(&mutex); }
Unlocked::~Unlocked() { pthread_mutex_lock(&mutex); }
void wait_for_change() { pthread_cond_wait(&changed, &mutex); }
void announce_change() { pthread_cond_broadcast(&changed); }

uintptr_t next_id() {
  static std::atomic<uintptr_t> next{0x10000};
  return next += 16;
}

// A key rather than thread_local, which would die before the program's static destructors run.
Thread& this_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t created;
    pthread_key_create(&created, [](void* thread) { delete static_cast<Thread*>(thread); });
    return created;
  }();
  auto* thread = static_cast<Thread*>(pthread_getspecific(key));
  if (!thread) {
    thread = new Thread;
    thread->id = next_id();
    pthread_setspecific(key, thread);
  }
  return *thread;
}

void refuse(CUresult error, const char* reason) {
  fprintf(stderr, "stand-in driver: %s: %s\n", text_of(error)->name, reason);
  throw error;
}

// Takes no lock: a forked child may have inherited it held.
void require_usable_driver() {
  require(initialised_by == getpid(), CUDA_ERROR_NOT_INITIALIZED);
  require(!this_thread().in_host_function, CUDA_ERROR_NOT_PERMITTED);
}

void require_free_memory() {
  require(access(settings.full_while.c_str(), F_OK) != 0, CUDA_ERROR_OUT_OF_MEMORY);
}

API CUresult cuInit(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  if (initialised_by && initialised_by != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  Locked locked;
  if (initialised_by) return CUDA_SUCCESS;
  read_settings();
  if (settings.visible.empty()) return CUDA_ERROR_NO_DEVICE;
  initialised_by = getpid();
  return CUDA_SUCCESS;
}

API CUresult cuDriverGetVersion(int* version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = driver_version();
  return CUDA_SUCCESS;
}

API CUresult cuGetErrorName(CUresult error, const char** name) {
  const ErrorText* text = text_of(error);
  if (name) *name = text ? text->name : nullptr;
  return name && text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API CUresult cuGetErrorString(CUresult error, const char** description) {
  const ErrorText* text = text_of(error);
  if (description) *description = text ? text->description.c_str() : nullptr;
  return description && text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Returns -1 for a name that it does not know.
API int standin_live(const char* what) {
  if (initialised_by && initialised_by != getpid()) return 0;
  Locked locked;
  if (strcmp(what, "allocations") == 0) return live_blocks(false);
  if (strcmp(what, "imports") == 0) return live_blocks(true);
  if (strcmp(what, "registrations") == 0) return live_registrations();
  if (strcmp(what, "events") == 0) return live_events();
  if (strcmp(what, "streams") == 0) return live_streams();
  return -1;
}

}  // namespace standin
