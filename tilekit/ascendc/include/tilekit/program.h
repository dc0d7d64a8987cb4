// A program with its own main() has no notebook to ask, so it starts a Python of its own at its first question.
// `tilekit cxx-flags` names that Python and tilekit's folder, in hexadecimal so that no shell or macro alters them.
#pragma once

#if defined(TILEKIT_PYTHON) && defined(TILEKIT_HOME)

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include "wire.h"

extern "C" char **environ;

#define TILEKIT_TEXT_NOW(word) #word
#define TILEKIT_TEXT(word) TILEKIT_TEXT_NOW(word)

namespace tilekit_host {

inline std::string PathFromHex(const std::string &word) {
  std::string path;
  for (size_t at = 2; at + 1 < word.size(); at += 2) path += static_cast<char>(std::stoi(word.substr(at, 2), 0, 16));
  return path;
}

// That Python ends when this program does, since its standard input then closes.
inline void StartPython(Line &line) {
  const std::string python = PathFromHex(TILEKIT_TEXT(TILEKIT_PYTHON)), home = PathFromHex(TILEKIT_TEXT(TILEKIT_HOME));
  const char *const code =
      "import sys; sys.path.insert(0, sys.argv[1]); from tilekit.ascendc.native.program import answer; answer()";
  const char *const command[] = {python.c_str(), "-P", "-c", code, home.c_str(), nullptr};
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) Stop("tilekit could not open a line to its Python.");
  for (int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  pid_t child = 0;
  const int failed = posix_spawn(&child, command[0], &actions, nullptr, const_cast<char *const *>(command), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  char ready = 0;
  if (failed != 0 || recv(ends[0], &ready, 1, 0) != 1) {
    close(ends[0]);
    Stop("tilekit could not be started by " + python + ". Build this program again with $(tilekit cxx-flags).");
  }
  line.in = fdopen(ends[0], "rb");
  line.out = fdopen(fcntl(ends[0], F_DUPFD_CLOEXEC, 0), "wb");
}

static const bool can_start_python __attribute__((unused)) = (TheLine().start = StartPython) != nullptr;

}  // namespace tilekit_host

#endif
