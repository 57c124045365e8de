/* Two ranks in one thread, so that every poll finds one message. tests/instructions counts each count_ function. */
#include <stdio.h>
#include <stdlib.h>

#include <ferry/ferry.h>

enum { WARM_UP = 1000, MESSAGES = 10000 };

static ferry_worker* workers[2];
static const ferry_peer second = {1, 0};
static uint64_t word, arrived;
static ferry_completion completion;

static void require(int holds) {
    if (!holds) {
        fprintf(stderr, "hot_paths: %s\n", ferry_last_error());
        exit(1);
    }
}

static void take(void* arg, const ferry_message* message) { *(uint64_t*)arg += message->size / sizeof word; }

static ferry_status send_active(void) { return ferry_send(workers[0], second, 1, &word, sizeof word); }
static ferry_status send_tagged(void) { return ferry_tag_send(workers[0], second, 7, &word, sizeof word, 0, NULL); }
static ferry_status post_receive(void) {
    static const ferry_filter filter = {{0, 0}, 7, UINT64_MAX};
    return ferry_tag_receive(workers[1], &filter, &word, sizeof word, NULL, &completion);
}

__attribute__((noinline)) static int count_active_send(void) { return send_active() == FERRY_DONE; }
__attribute__((noinline)) static int count_active_receive(void) { return ferry_progress(workers[1]) == 1; }
__attribute__((noinline)) static int count_tagged_post(void) { return post_receive() == FERRY_POSTED; }
__attribute__((noinline)) static int count_tagged_send(void) { return send_tagged() == FERRY_DONE; }
__attribute__((noinline)) static int count_tagged_receive(void) {
    return ferry_progress(workers[1]) == 1 && completion.pending == 0;
}
__attribute__((noinline)) static int count_idle_poll(void) { return ferry_progress(workers[1]) == 0; }
__attribute__((noinline)) static int count_poll_in_a_lull(void) { return ferry_progress(workers[1]) <= 0; }

int main(void) {
    const ferry_setting setting = {"btl", "self,smcuda"};
    ferry_context* contexts[2];
    for (uint32_t rank = 0; rank < 2; ++rank) {
        const ferry_bootstrap job = {.struct_size = sizeof job, .rank = rank, .size = 2, .job = 1, .local_size = 2};
        const ferry_context_options options = {
            .struct_size = sizeof options, .bootstrap = &job, .settings = &setting, .setting_count = 1};
        require(ferry_context_create(&options, &contexts[rank]) == FERRY_DONE);
        require(ferry_worker_create(contexts[rank], 0, &workers[rank]) == FERRY_DONE);
    }
    const void* address = NULL;
    size_t size = 0;
    uint32_t added = 0;
    ferry_address(contexts[1], &address, &size);
    require(ferry_add_peer(contexts[0], address, size, &added) == FERRY_DONE);
    ferry_set_handler(workers[1], 1, take, &arrived);

    for (int done = 0; done < WARM_UP; ++done) {
        require(send_active() == FERRY_DONE && ferry_progress(workers[1]) >= 0);
    }
    while (ferry_progress(workers[1]) != 0) {
    }
    for (int done = 0; done < MESSAGES; ++done) {
        require(count_active_send() && count_active_receive() && count_idle_poll());
        require(count_tagged_post() && count_tagged_send() && count_tagged_receive());
        ferry_progress(workers[0]);
    }
    for (int done = 0; done < MESSAGES; ++done) {
        require(count_poll_in_a_lull());
    }
    require(arrived == WARM_UP + MESSAGES);
    printf("%d\n", MESSAGES);
    return 0;
}
