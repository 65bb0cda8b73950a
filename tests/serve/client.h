#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>

#include "base/error.h"

namespace tensorsan::serve {

struct Answer {
  int status = 0;  // Zero if the connection ended first.
  std::string header;
  std::string body;
};

inline std::string Post(std::string_view path, std::string_view body, std::string_view fields = {}) {
  return Format("POST {} HTTP/1.1\r\nHost: test\r\n{}Content-Length: {}\r\n\r\n{}", path, fields, body.size(),
                body);
}

// One blocking connection to loopback.
class Client {
 public:
  explicit Client(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    Expect(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
           "the server refuses");
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  void Send(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent <= 0) return;
      bytes.remove_prefix(sent);
    }
  }

  Answer Receive() {
    while (unread_.find("\r\n\r\n") == std::string::npos) {
      if (!ReadMore()) return {};
    }
    const std::string header = unread_.substr(0, unread_.find("\r\n\r\n") + 4);
    const size_t field = header.find("\r\nContent-Length: ");
    const size_t length = field == std::string::npos ? 0 : std::stoul(header.substr(field + 18));
    while (unread_.size() < header.size() + length) {
      if (!ReadMore()) return {};
    }
    Answer answer{std::stoi(header.substr(9)), header, unread_.substr(header.size(), length)};
    unread_.erase(0, header.size() + length);
    return answer;
  }

  Answer Ask(std::string_view bytes) {
    Send(bytes);
    return Receive();
  }

  Answer Get(std::string_view path) { return Ask(Format("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", path)); }

 private:
  bool ReadMore() {
    std::array<char, 16 << 10> buffer;
    const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
    if (size > 0) unread_.append(buffer.data(), size);
    return size > 0;
  }

  int socket_;
  std::string unread_;
};

}  // namespace tensorsan::serve
