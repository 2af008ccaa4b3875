#include "base/loop.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"

struct tutti_loop {
    int epoll; /* -1 when the ring is in use */
    struct io_uring ring;
};

static bool start_ring(struct io_uring *ring)
{
    struct tutti_error ignored; /* creating a communicator reports a bad value */
    int64_t wanted;
    if (tutti_setting_number(TUTTI_SET_IO_URING, &wanted, &ignored) == TUTTI_OK && !wanted) {
        return false;
    }
    int result = io_uring_queue_init(64, ring, 0);
    if (result < 0) {
        errno = -result;
        tutti_log(TUTTI_LOG_INFO, "using epoll, since io_uring is not available: %m");
        return false;
    }
    /* Old kernels drop events when the queue is full. */
    if (!(ring->features & IORING_FEAT_NODROP)) {
        io_uring_queue_exit(ring);
        return false;
    }
    return true;
}

tutti_status tutti_loop_create(struct tutti_loop **loop, struct tutti_error *error)
{
    struct tutti_loop *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    made->epoll = -1;
    if (!start_ring(&made->ring)) {
        made->epoll = epoll_create1(EPOLL_CLOEXEC);
        if (made->epoll < 0) {
            tutti_error_set_errno(error, "creating an event loop");
            free(made);
            return TUTTI_ERROR_SYSTEM;
        }
    }
    *loop = made;
    return TUTTI_OK;
}

void tutti_loop_destroy(struct tutti_loop *loop)
{
    if (tutti_loop_uses_io_uring(loop)) {
        io_uring_queue_exit(&loop->ring);
    } else {
        close(loop->epoll);
    }
    free(loop);
}

bool tutti_loop_uses_io_uring(const struct tutti_loop *loop)
{
    return loop->epoll < 0;
}

/* Returns 0, or an errno value. The next wait submits the request. */
static int arm_ring(struct io_uring *ring, int descriptor, void *tag)
{
    if (io_uring_sq_space_left(ring) == 0) {
        io_uring_submit(ring);
    }
    struct io_uring_sqe *request = io_uring_get_sqe(ring);
    if (request == NULL) {
        return EBUSY;
    }
    io_uring_prep_poll_add(request, descriptor, POLLIN);
    io_uring_sqe_set_data(request, tag);
    return 0;
}

static int arm_epoll(int epoll, int descriptor, void *tag)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = tag};
    bool armed = epoll_ctl(epoll, EPOLL_CTL_MOD, descriptor, &event) == 0 ||
                 epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
    return armed ? 0 : errno;
}

tutti_status tutti_loop_arm(struct tutti_loop *loop, int descriptor, void *tag,
                            struct tutti_error *error)
{
    errno = tutti_loop_uses_io_uring(loop) ? arm_ring(&loop->ring, descriptor, tag)
                                           : arm_epoll(loop->epoll, descriptor, tag);
    return errno == 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "watching a socket");
}

void tutti_loop_forget(struct tutti_loop *loop, int descriptor)
{
    if (!tutti_loop_uses_io_uring(loop)) {
        epoll_ctl(loop->epoll, EPOLL_CTL_DEL, descriptor, NULL);
    }
}

void *tutti_loop_wait(struct tutti_loop *loop)
{
    struct io_uring_cqe *completion;
    struct epoll_event event;
    if (!tutti_loop_uses_io_uring(loop)) {
        return epoll_wait(loop->epoll, &event, 1, -1) == 1 ? event.data.ptr : NULL;
    }
    io_uring_submit_and_wait(&loop->ring, 1);
    if (io_uring_peek_cqe(&loop->ring, &completion) != 0) {
        return NULL;
    }
    void *tag = io_uring_cqe_get_data(completion);
    io_uring_cqe_seen(&loop->ring, completion);
    return tag;
}
