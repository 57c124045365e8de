#include "peer_process.hpp"

namespace ferry::smcuda {

PeerProcess::PeerProcess(const Address& own, const Address& peer, std::chrono::nanoseconds timeout)
    : id_{peer.id}, secret_{peer.secret}, segment_{peer.segment}, timeout_{timeout}, pid_{peer.process.pid} {
    if (peer.process.network_namespace != own.process.network_namespace) {
        throw Error{FERRY_ERR_UNREACHABLE, "the peer is in another network namespace, where no socket can wake it"};
    }
    const bool same_pids = peer.process.pid_namespace == own.process.pid_namespace;
    const bool same_users = peer.user_namespace == own.user_namespace;
    if (same_users && peer.process.user != own.process.user) {
        throw Error{FERRY_ERR_UNREACHABLE, "the peer runs as user " + std::to_string(peer.process.user) +
                                               ", and this process as " + std::to_string(own.process.user)};
    }
    if (same_pids && (peer.process.pid == own.process.pid || (same_users && peer.dumpable != 0))) {
        through_proc_.emplace(own.process, peer.process, peer.segment);
        return;
    }
    ServedFile served = request(SharedFile::segment);
    pid_ = served.pid;
    handle_ = std::move(served.process);
}

void PeerProcess::stop_watching() {
    if (through_proc_) {
        through_proc_->stop_watching();
    }
    handle_ = {};
}

// Without a pidfd, ask the file server too: /proc may be hiding a live process.
bool PeerProcess::ended() const {
    if (pollfd watched{descriptor(), POLLIN, 0}; watched.fd >= 0) {
        return poll(&watched, 1, 0) > 0;
    }
    return (!through_proc_ || through_proc_->ended()) && (secret_ == 0 || server_has_ended(id_));
}

kit::Descriptor PeerProcess::open(SharedFile which, const kit::FileName& name) const {
    if (through_proc_) {
        try {
            return through_proc_->open_file(name);
        } catch (const Error& problem) {
            // A /proc that is mounted with hidepid, or for another PID namespace, makes a live peer look dead.
            if (problem.status() == FERRY_ERR_RESOURCE || secret_ == 0) {
                throw;
            }
        }
    }
    return request(which).file;
}

ServedFile PeerProcess::request(SharedFile which) const {
    if (secret_ == 0) {
        throw Error{FERRY_ERR_UNREACHABLE,
                    "its shared memory cannot be opened through /proc, and it could not start a thread to pass it"};
    }
    return request_file(id_, secret_, which, timeout_);
}

}  // namespace ferry::smcuda
