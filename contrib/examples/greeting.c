/* Each rank asks the next for its rank, with a request and a reply. */
#include <stdio.h>
#include <stdlib.h>

#include <ferry/ferry.h>

enum { ASK = 1, ANSWER = 2 };

static ferry_context* context;
static ferry_worker* worker;

static ferry_status check(ferry_status status) {
    if (status < 0) {
        fputs(ferry_last_error(), stderr);
        exit(EXIT_FAILURE);
    }
    return status;
}

static void on_ask(void* arg, const ferry_message* message) {
    const uint32_t rank = ferry_rank(context);
    (void)arg;
    (void)message;
    check(ferry_reply(worker, ANSWER, &rank, sizeof rank, NULL));
}

static void on_answer(void* arg, const ferry_message* message) { *(uint32_t*)arg = *(const uint32_t*)message->data; }

int main(void) {
    uint32_t answer = 0;
    check(ferry_context_create(NULL, &context));
    check(ferry_worker_create(context, 0, &worker));
    check(ferry_set_handler(worker, ASK, on_ask, NULL));
    check(ferry_set_handler(worker, ANSWER, on_answer, &answer));

    const ferry_peer next = {(ferry_rank(context) + 1) % ferry_size(context), 0};
    ferry_completion answered = {0};
    while (check(ferry_request(worker, next, ASK, NULL, 0, &answered)) == FERRY_RETRY) {
        check(ferry_wait_room(worker, FERRY_FOREVER));
    }
    check(ferry_wait(worker, &answered, FERRY_FOREVER));
    printf("rank %u is followed by rank %u\n", ferry_rank(context), answer);

    check(ferry_barrier(context)); /* it goes on answering meanwhile */
    check(ferry_worker_destroy(worker));
    return check(ferry_context_destroy(context));
}
