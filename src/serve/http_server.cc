#include "serve/http_server.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/status.hpp>
#include <csignal>
#include <set>

#include "serve/http_reader.h"

// NOLINTBEGIN(bugprone-unused-return-value): Asio also returns the code that it stores in its argument.
namespace tensorsan::serve {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Code = boost::system::error_code;
using namespace std::chrono_literals;

// Longer than load balancers keep an idle connection, so that they close it and no request meets our close.
constexpr auto kIdleTime = 620s;
constexpr auto kIdleTimeWhileDraining = 200ms;  // A request may be on its way.
constexpr auto kLingerTime = 2s;
constexpr auto kAcceptPause = 20ms;
constexpr int kStagesOfRequest = 4;  // It arrives, waits, runs and leaves.

std::string HeaderOf(const HttpResponse& response, bool keep_alive) {
  const auto reason = obsolete_reason(static_cast<boost::beast::http::status>(response.status));
  return Format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nX-Content-Type-Options: nosniff\r\n"
      "Connection: {}\r\n{}\r\n",
      static_cast<int>(response.status), std::string_view(reason.data(), reason.size()),
      response.content_type, response.size(), keep_alive ? "keep-alive" : "close", response.fields);
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(ServeOptions chosen, MemoryBudget& memory, Metrics& counters);

  void Run(const std::function<void()>& started);
  void Drain();
  void Forget(const std::shared_ptr<Connection>& connection);

  const ServeOptions options;
  MemoryBudget& budget;
  Metrics& metrics;
  asio::io_context io{1};
  tcp::endpoint address;
  Handlers handlers;
  bool draining = false;

 private:
  void AwaitClients();
  bool AcceptWaiting();
  void MakeRoom();

  tcp::acceptor acceptor_{io};
  asio::steady_timer accept_pause_{io};
  asio::steady_timer drain_limit_{io};
  std::optional<asio::signal_set> signals_;
  std::set<std::shared_ptr<Connection>> connections_;
};

// Reads a request, waits for its answer, writes that, and starts again. All of it runs on the listener's
// thread.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener& listener, tcp::socket socket)
      : listener_(listener),
        socket_(std::move(socket)),
        timer_(listener.io),
        reader_(listener.options.max_body, listener.budget) {}

  void AwaitRequest() {
    Enter(Stage::kIdle, listener_.draining ? Clock::duration(kIdleTimeWhileDraining) : kIdleTime);
    idle_since_ = Clock::now();
    Consume({});
  }

  Clock::time_point idle_since() const {
    return stage_ == Stage::kIdle ? idle_since_ : Clock::time_point::max();
  }

  void NoteDraining() {
    if (stage_ == Stage::kIdle) Enter(Stage::kIdle, kIdleTimeWhileDraining);
  }

  void Close() {
    if (std::exchange(stage_, Stage::kClosed) == Stage::kClosed) return;
    Code ignored;
    socket_.close(ignored);
    timer_.cancel();
    listener_.Forget(shared_from_this());
  }

 private:
  enum class Stage { kIdle, kReading, kWorking, kWriting, kLingering, kClosed };

  void Enter(Stage stage, Clock::duration limit) {
    stage_ = stage;
    timer_.expires_after(limit);
    timer_.async_wait([self = shared_from_this()](const Code& code) {
      if (!code && self->timer_.expiry() <= Clock::now()) self->TimeOut();
    });
  }

  void TimeOut() {
    if (stage_ == Stage::kWorking) return;  // The model's queue has limits of its own.
    if (stage_ != Stage::kReading) return Close();
    reader_.Discard();
    Refuse(Refusal(Status::kRequestTimeout,
                   Format("the request did not arrive within {} s", listener_.options.timeout_seconds),
                   "check its Content-Length, or raise --timeout"));
  }

  void Read() {
    if (std::exchange(is_reading_, true)) return;
    socket_.async_read_some(asio::buffer(buffer_),
                            [self = shared_from_this()](const Code& code, size_t size) {
                              self->is_reading_ = false;
                              self->Receive(code, {self->buffer_.data(), size});
                            });
  }

  void Receive(const Code& code, std::string_view bytes) {
    if (stage_ == Stage::kClosed || stage_ == Stage::kWriting) return;
    if (code) return Close();
    if (stage_ == Stage::kLingering) return Linger();
    Consume(bytes);
  }

  void Consume(std::string_view bytes) {
    try {
      const HttpReader::Step step = reader_.Feed(bytes);
      if (step == HttpReader::Step::kRequest) return Dispatch();
      if (step == HttpReader::Step::kRefusal) return Refuse(reader_.TakeRefusal());
      if (stage_ == Stage::kIdle && reader_.has_begun()) Enter(Stage::kReading, listener_.options.timeout());
      if (step == HttpReader::Step::kContinue) return Invite();
      Read();
    } catch (const std::exception&) {
      reader_.Discard();
      Refuse(RefusalOfException());
    }
  }

  void Invite() {
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    is_inviting_ = true;
    asio::async_write(socket_, std::vector{asio::const_buffer(kContinue.data(), kContinue.size())},
                      Written{shared_from_this()});
  }

  void Dispatch() {
    stage_ = Stage::kWorking;
    keep_alive_ = reader_.keep_alive();
    HttpRequest request = reader_.TakeRequest();
    omit_body_ = request.method == "HEAD";
    // The reply must not own the connection, which would then end on another thread.
    listener_.handlers.request(std::move(request),
                               [&io = listener_.io, weak = weak_from_this()](HttpResponse response) {
                                 asio::post(io, [weak, response = std::move(response)]() mutable {
                                   const std::shared_ptr<Connection> self = weak.lock();
                                   if (self != nullptr && self->stage_ == Stage::kWorking)
                                     self->Write(std::move(response));
                                 });
                               });
  }

  void Refuse(HttpResponse refusal) {
    if (is_inviting_) return Close();  // The client reads nothing.
    keep_alive_ = omit_body_ = false;
    is_refused_ = true;
    Write(std::move(refusal));
  }

  struct Written {
    std::shared_ptr<Connection> self;
    void operator()(const Code& code, size_t /*size*/) const { self->AfterWriting(code); }
  };

  void Write(HttpResponse response) {
    Enter(Stage::kWriting, listener_.options.timeout());
    listener_.metrics.Add(Metric::kHttpResponses,
                          Label("code", std::to_string(static_cast<int>(response.status))));
    keep_alive_ = keep_alive_ && !listener_.draining;
    response_ = std::move(response);
    header_ = HeaderOf(response_, keep_alive_);
    std::vector<asio::const_buffer> parts = {asio::buffer(header_)};
    if (!omit_body_) {
      parts.emplace_back(asio::buffer(response_.body));
      for (const Tensor& tensor : response_.tail)
        parts.emplace_back(tensor.stored_data(), tensor.byte_size());
    }
    asio::async_write(socket_, parts, Written{shared_from_this()});
  }

  void AfterWriting(const Code& code) {
    if (code || stage_ == Stage::kClosed) return Close();
    if (std::exchange(is_inviting_, false)) return Read();
    std::exchange(response_, {});  // Assigning would keep the body's memory.
    if (keep_alive_) return AwaitRequest();
    Code ignored;
    if (!is_refused_ && socket_.available(ignored) == 0) return Close();
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    linger_end_ = Clock::now() + listener_.options.timeout();
    Linger();
  }

  // Closing with bytes unread resets the connection, and a client that is still sending would miss our
  // answer.
  void Linger() {
    const Clock::duration left = linger_end_ - Clock::now();
    if (left <= Clock::duration::zero()) return Close();
    Enter(Stage::kLingering, std::min<Clock::duration>(kLingerTime, left));
    Read();
  }

  Listener& listener_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  HttpReader reader_;
  Stage stage_ = Stage::kIdle;
  bool is_reading_ = false;
  bool is_inviting_ = false;
  bool is_refused_ = false;
  bool keep_alive_ = false;
  bool omit_body_ = false;
  Clock::time_point idle_since_;
  Clock::time_point linger_end_;
  std::string header_;
  HttpResponse response_;
  std::array<char, 64 << 10> buffer_;
};

HttpServer::Listener::Listener(ServeOptions chosen, MemoryBudget& memory, Metrics& counters)
    : options(std::move(chosen)), budget(memory), metrics(counters) {
  Code code;
  address = {asio::ip::make_address(options.host == "localhost" ? "127.0.0.1" : options.host, code),
             static_cast<uint16_t>(options.port)};
  if (code) {
    throw Error(ErrorKind::kInvalid, Format("the host {} is not an IP address", Quoted(options.host)),
                "give one of this machine's, or 0.0.0.0 or :: for all of them");
  }
  acceptor_.open(address.protocol(), code);
  if (!code) acceptor_.set_option(tcp::acceptor::reuse_address(true), code);
  if (!code) acceptor_.bind(address, code);
  if (!code) acceptor_.listen(tcp::acceptor::max_listen_connections, code);
  if (!code) acceptor_.non_blocking(true, code);
  if (!code) address = acceptor_.local_endpoint(code);
  if (code) {
    throw Error(
        ErrorKind::kInvalid,
        Format("cannot listen on port {} of {}: {}", options.port, Printable(options.host), code.message()),
        "choose another --port or --host; --port 0 takes a free port");
  }
}

void HttpServer::Listener::Run(const std::function<void()>& started) {
  if (options.drain_on_signals) {
    signals_.emplace(io, SIGTERM, SIGINT).async_wait([this](const Code& code, int /*signal*/) {
      if (code) return;
      signals_->clear();  // A second one ends the process.
      Drain();
    });
  }
  started();
  AwaitClients();
  io.run();
}

// False if some are left waiting, for want of room or of file descriptors.
bool HttpServer::Listener::AcceptWaiting() {
  while (std::ssize(connections_) < options.max_connections) {
    tcp::socket socket(io);
    Code code;
    acceptor_.accept(socket, code);
    if (code) return code == asio::error::would_block;
    socket.set_option(tcp::no_delay(true), code);
    const auto connection = std::make_shared<Connection>(*this, std::move(socket));
    connections_.insert(connection);
    metrics.Add(Metric::kConnections, {});
    connection->AwaitRequest();
  }
  return false;
}

// Connections that clients have forgotten must not shut the others out for all of kIdleTime.
void HttpServer::Listener::MakeRoom() {
  pollfd waiting{.fd = acceptor_.native_handle(), .events = POLLIN};
  if (connections_.empty() || poll(&waiting, 1, 0) <= 0) return;
  const std::shared_ptr<Connection> idlest = std::ranges::min(connections_, {}, &Connection::idle_since);
  if (idlest->idle_since() < Clock::now() - options.timeout()) idlest->Close();
}

void HttpServer::Listener::AwaitClients() {
  const auto again = [this](const Code&) {
    if (!draining) AwaitClients();
  };
  if (AcceptWaiting()) return acceptor_.async_wait(tcp::acceptor::wait_read, again);
  MakeRoom();
  accept_pause_.expires_after(kAcceptPause);
  accept_pause_.async_wait(again);
}

void HttpServer::Listener::Drain() {
  if (std::exchange(draining, true)) return;
  AcceptWaiting();
  Code ignored;
  acceptor_.close(ignored);
  handlers.draining();
  for (const auto& connection : connections_) connection->NoteDraining();
  if (connections_.empty()) io.stop();
  drain_limit_.expires_after(kStagesOfRequest * options.timeout());
  drain_limit_.async_wait([this](const Code&) {
    while (!connections_.empty()) std::shared_ptr(*connections_.begin())->Close();
  });
}

void HttpServer::Listener::Forget(const std::shared_ptr<Connection>& connection) {
  connections_.erase(connection);
  metrics.Add(Metric::kConnections, {}, -1);
  if (draining && connections_.empty()) io.stop();
}

HttpServer::HttpServer(const ServeOptions& options, MemoryBudget& budget, Metrics& metrics)
    : listener_(std::make_unique<Listener>(options, budget, metrics)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->address.port(); }
bool HttpServer::is_loopback() const { return listener_->address.address().is_loopback(); }

std::string HttpServer::url() const {
  const asio::ip::address host = listener_->address.address();
  return Format("http://{}:{}", host.is_v6() ? Format("[{}]", host.to_string()) : host.to_string(), port());
}

void HttpServer::Run(Handlers handlers, const std::function<void()>& started) {
  listener_->handlers = std::move(handlers);
  listener_->Run(started);
}

void HttpServer::Drain() {
  asio::post(listener_->io, [this] { listener_->Drain(); });
}

}  // namespace tensorsan::serve
// NOLINTEND(bugprone-unused-return-value)
