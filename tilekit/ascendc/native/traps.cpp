// Linked into every build. The compiler calls these two at a division by zero and at the use of a null pointer, so
// the report can name the line. ARM processors would otherwise divide by zero silently.
#include <signal.h>
#include <stdio.h>
#include <string.h>

namespace {

struct Place {
  const char *file;
  unsigned line, column;
};
const Place *null_use = nullptr;

void Report(const char *what, const Place *place, int fault) {
  const char *slash = strrchr(place->file, '/');
  fprintf(stderr, "\n%s at %s:%u\n", what, slash ? slash + 1 : place->file, place->line);
  signal(fault, SIG_DFL);
  raise(fault);
}

}  // namespace

extern "C" void __ubsan_handle_divrem_overflow(void *place, void *, void *) {
  Report("division by zero", static_cast<const Place *>(place), SIGFPE);
}

// A reference to null that is never read is harmless under CANN, so this speaks only if a fault follows.
extern "C" void __ubsan_handle_type_mismatch_v1(void *data, void *) {
  const Place *place = static_cast<const Place *>(data);
  if (place->file == nullptr || strstr(place->file, "/ascendc/include/") || strstr(place->file, "/c++/")) return;
  null_use = place;
  signal(SIGSEGV, [](int fault) { Report("null pointer used", null_use, fault); });
}
