// Runs the cases, and prints the PASS, FAIL and SKIP lines that tests/run counts.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using ListenerBase = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
using ListenerBase = Catch::TestEventListenerBase;
#endif

#include <cstdio>
#include <cstdlib>

#include "harness/catch.hpp"

namespace {

std::string skip_reason;

class Verdicts : public ListenerBase {
public:
    using ListenerBase::ListenerBase;

    void testCaseStarting(const Catch::TestCaseInfo& info) override {
        name_ = info.name;
        skip_reason.clear();
    }

    void testCaseEnded(const Catch::TestCaseStats& stats) override {
        // Any rank of a job reports a failure, but only the first a success.
        const char* rank = std::getenv(std::getenv("FERRY_RANK") != nullptr ? "FERRY_RANK" : "PMIX_RANK");
        if (stats.totals.assertions.failed != 0) {
            std::printf("FAIL %s\n", name_.c_str());
        } else if (rank == nullptr || std::string{rank} == "0") {
            std::printf("%s\n", (skip_reason.empty() ? "PASS " + name_ : "SKIP " + name_ + ": " + skip_reason).c_str());
        }
        std::fflush(stdout);
    }

private:
    std::string name_;
};

}  // namespace

CATCH_REGISTER_LISTENER(Verdicts)

void ferry::test::check_contains(const std::string& text, const std::string& part) {
    INFO("'" << text << "' should contain '" << part << "'");
    CHECK(text.find(part) != std::string::npos);
}

void ferry::test::check_outcome(const Outcome& outcome, ferry_status status, std::initializer_list<std::string> parts) {
    INFO("the error was: " << outcome.text);
    CHECK(outcome.status == status);
    for (const std::string& part : parts) {
        check_contains(outcome.text, part);
    }
}

void ferry::test::skip(const std::string& reason) { skip_reason = reason; }

int main(int argc, char** argv) { return Catch::Session{}.run(argc, argv) == 0 ? 0 : 1; }
