#include "runtime/faults/side_channel.h"

#include <ifaddrs.h>
#include <linux/errqueue.h>
#include <net/if.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <random>

#include "core/host.h"

namespace synclab {
namespace {

constexpr size_t kLongestText = 4096;

struct Envelope {
  uint64_t key = 0;
  int64_t sender = 0;
};

// Numbers are in network order.
struct Interfaces {
  struct One {
    in_addr_t address = 0;
    in_addr_t mask = 0;
  };
  std::array<One, 16> at{};
  size_t count = 0;

  std::span<const One> all() const { return {at.data(), count}; }
};

// What a rank tells the others.
struct Card {
  uint64_t key = 0;
  in_port_t port = 0;
  Interfaces interfaces;
};

Interfaces own_interfaces() {
  const auto number = [](const sockaddr* address) {
    return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
  };
  Interfaces found;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return found;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    if (found.count == found.at.size()) break;
    found.at[found.count++] = {number(each->ifa_addr), number(each->ifa_netmask)};
  }
  ::freeifaddrs(list);
  return found;
}

// One in a subnet of ours, or else the first. An address that both have, such as that of a bridge
// for containers, leads nowhere.
in_addr_t choose_address(const Interfaces& theirs, const Interfaces& ours) {
  in_addr_t routed = 0;
  for (const auto& [address, mask] : theirs.all()) {
    if (std::ranges::count(ours.all(), address, &Interfaces::One::address) > 0) continue;
    for (const Interfaces::One& own : ours.all()) {
      if (((own.address ^ address) & own.mask) == 0) return address;
    }
    if (routed == 0) routed = address;
  }
  return routed;
}

// The same for processes that share a loopback interface.
std::string network_stack() {
  std::error_code unknown;
  return host_name() + boot_id() +
         std::filesystem::read_symlink("/proc/self/ns/net", unknown).string();
}

// The port, or 0.
in_port_t bind_to(const Descriptor& socket, in_addr_t host) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {host}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int on = 1;
  const bool done = socket && ::bind(socket.get(), generic, size) == 0 &&
                    ::getsockname(socket.get(), generic, &size) == 0 &&
                    ::setsockopt(socket.get(), IPPROTO_IP, IP_RECVERR, &on, sizeof on) == 0;
  return done ? address.sin_port : 0;
}

}  // namespace

SideChannel::SideChannel(int rank)
    : rank_(rank), socket_(::socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {}

std::unique_ptr<SideChannel> SideChannel::open(Context& context) {
  const int me = context.rank();
  const in_addr_t loopback = htonl(INADDR_LOOPBACK);
  std::unique_ptr<SideChannel> channel(new SideChannel(me));
  const Gathered stacks = context.all_gather(network_stack(), "start-up");
  const bool is_local = std::ranges::count(stacks, stacks[me]) == context.size();

  std::random_device random;
  const Card mine{uint64_t{random()} << 32 | random(),
                  bind_to(channel->socket_, is_local ? loopback : htonl(INADDR_ANY)),
                  is_local ? Interfaces{} : own_interfaces()};
  const std::vector<Card> cards = gather_values(context, mine, "start-up");
  bool is_usable = true;
  for (int rank = 0; rank < context.size(); ++rank) {
    const Card& card = cards[rank];
    const in_addr_t host =
        stacks[rank] == stacks[me] ? loopback : choose_address(card.interfaces, mine.interfaces);
    is_usable = is_usable && host != 0 && card.port != 0;
    channel->peers_.push_back({{AF_INET, card.port, {host}}, card.key});
  }
  is_usable = channel->greet(context) && is_usable;
  if (std::ranges::min(gather_values(context, is_usable ? 1 : 0, "start-up")) == 0) return {};
  return channel;
}

// Each rank greets the next with empty datagrams, which otherwise mean nothing.
bool SideChannel::greet(Context& context) const {
  constexpr int kGreetings = 3;
  constexpr int kLongestWaitMs = 2000;
  for (int i = 0; i < kGreetings; ++i) send((rank_ + 1) % size(), "");
  context.all_gather("", "start-up");
  pollfd wish{.fd = descriptor(), .events = POLLIN};
  ::poll(&wish, 1, kLongestWaitMs);
  return take().has_value();
}

void SideChannel::send(int peer, std::string_view text) const {
  const auto& [address, key] = peers_[peer];
  if (address.sin_addr.s_addr == 0 || address.sin_port == 0) return;
  const Envelope envelope{key, rank_};
  std::string bytes(reinterpret_cast<const char*>(&envelope), sizeof envelope);
  bytes += text.substr(0, kLongestText);
  // A call may fail only to report on an earlier datagram.
  for (int tries = 0; tries < 2; ++tries) {
    if (::sendto(descriptor(), bytes.data(), bytes.size(), 0,
                 reinterpret_cast<const sockaddr*>(&address), sizeof address) >= 0) {
      return;
    }
  }
}

bool SideChannel::has_news() const {
  take_closed_ports();  // or a late answer to a greeting would wake the caller for ever
  while (const std::optional<Datagram> next = read(MSG_PEEK)) {
    if (next->sender >= 0 && !next->text.empty()) return true;
    read(0);
  }
  return false;
}

std::optional<SideChannel::Datagram> SideChannel::take() const {
  std::optional<Datagram> next = read(0);
  while (next && next->sender < 0) next = read(0);
  return next;
}

// A stray's sender is -1.
std::optional<SideChannel::Datagram> SideChannel::read(int flags) const {
  std::array<char, sizeof(Envelope) + kLongestText> bytes{};
  ssize_t count = -1;
  for (int tries = 0; tries < 2 && count < 0; ++tries) {  // as in send()
    count = ::recv(descriptor(), bytes.data(), bytes.size(), flags);
  }
  if (count < 0) return std::nullopt;
  Envelope envelope;
  std::memcpy(&envelope, bytes.data(), sizeof envelope);
  if (count < static_cast<ssize_t>(sizeof envelope) || envelope.key != peers_[rank_].key ||
      envelope.sender < 0 || envelope.sender >= size()) {
    return Datagram{-1, ""};
  }
  return Datagram{static_cast<int>(envelope.sender),
                  {bytes.data() + sizeof envelope, bytes.data() + count}};
}

std::vector<int> SideChannel::take_closed_ports() const {
  std::vector<int> ranks;
  while (true) {
    sockaddr_in target{};
    alignas(cmsghdr) std::array<char, 256> control{};
    msghdr message{.msg_name = &target,
                   .msg_namelen = sizeof target,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    if (::recvmsg(descriptor(), &message, MSG_ERRQUEUE) < 0) return ranks;
    sock_extended_err error{};
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message))
      std::memcpy(&error, CMSG_DATA(header), sizeof error);
    const auto peer = std::ranges::find_if(peers_, [&](const Peer& each) {
      return each.address.sin_port == target.sin_port &&
             each.address.sin_addr.s_addr == target.sin_addr.s_addr;
    });
    if (error.ee_errno == ECONNREFUSED && peer != peers_.end())
      ranks.push_back(static_cast<int>(peer - peers_.begin()));
  }
}

}  // namespace synclab
