/* The frame codec, on a pair of Unix sockets. */
#include "ipc/sockets/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "tests/support/job.h"

enum {
    LIMIT = 16
};

static const struct tutti_identity identity = {1, {2, 3}};
static struct tutti_reader reader;
static int ends[2] = {-1, -1}; /* the sender's, and the reader's */

static void open_pair(void)
{
    tutti_reader_release(&reader);
    tutti_close(&ends[0]);
    tutti_close(&ends[1]);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
}

static void send_text(const char *text, int descriptor)
{
    struct tutti_frame_header header = tutti_frame_header_of(identity, 7, 8, strlen(text));
    assert_true(tutti_frame_send(ends[0], header, text, descriptor));
}

static enum tutti_reception receive(void)
{
    return tutti_reader_read(&reader, ends[1], LIMIT);
}

static void expect_text(const char *text)
{
    assert_int_equal(receive(), TUTTI_GOT_FRAME);
    assert_int_equal(reader.header.length, strlen(text));
    assert_string_equal((const char *)reader.payload, text);
}

/* Every release must be able to read another's version, so these bytes can never move. */
TEST(the_header_has_its_fixed_layout)
{
    const uint32_t expected[] = {1, 0, 2, 0, 3, 0, TUTTI_WIRE_VERSION, 7, 8, 4, 0x64636261};
    char bytes[64];
    open_pair();
    send_text("abcd", -1);
    assert_int_equal(recv(ends[1], bytes, sizeof bytes, 0), sizeof expected);
    assert_memory_equal(bytes, expected, sizeof expected);
}

TEST(a_frame_may_arrive_a_byte_at_a_time)
{
    struct tutti_frame_header header = tutti_frame_header_of(identity, 7, 8, 3);
    char bytes[sizeof header + sizeof "abc"];
    memcpy(mempcpy(bytes, &header, sizeof header), "abc", sizeof "abc");
    open_pair();
    for (size_t at = 0; at < sizeof header + 3; at++) {
        assert_int_equal(receive(), TUTTI_GOT_NOTHING);
        assert_int_equal(send(ends[0], &bytes[at], 1, 0), 1);
    }
    expect_text("abc");
    assert_memory_equal(&reader.header, &header, sizeof header);
}

TEST(a_payload_over_the_limit_ends_the_stream)
{
    open_pair();
    send_text("sixteen letters.", -1);
    send_text("seventeen letters", -1);
    expect_text("sixteen letters.");
    assert_int_equal(receive(), TUTTI_GOT_END);
    assert_null(reader.payload);
}

TEST(a_descriptor_stays_with_its_frame_until_the_next_read)
{
    int pipe_ends[2];
    open_pair();
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    send_text("before", -1);
    send_text("", pipe_ends[1]);
    send_text("after", -1);
    close(pipe_ends[1]);
    expect_text("before");
    assert_false(reader.has_descriptor);
    expect_text("");
    assert_true(reader.has_descriptor);
    assert_int_equal(fcntl(reader.descriptor, F_GETFD), FD_CLOEXEC);
    assert_int_equal(write(reader.descriptor, "x", 1), 1);
    expect_text("after");
    assert_false(reader.has_descriptor);
    assert_int_equal(read(pipe_ends[0], &(char){0}, 1), 1);
    assert_int_equal(read(pipe_ends[0], &(char){0}, 1), 0); /* no writer is left */
    close(pipe_ends[0]);
}

TEST(a_descriptor_that_does_not_fit_is_reported)
{
    struct rlimit limit;
    open_pair();
    send_text("text", STDERR_FILENO);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    enum tutti_reception got = receive();
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(got, TUTTI_GOT_FRAME);
    assert_true(reader.lost_descriptor);
    assert_false(reader.has_descriptor);
}

TEST(a_peer_that_closes_with_frames_unread_is_read_to_its_end)
{
    open_pair();
    tutti_frame_post(ends[1], identity, TUTTI_FRAME_HELLO, 0, "", 0);
    send_text("one", -1);
    send_text("the reason", -1);
    tutti_close(&ends[0]);
    expect_text("one");
    expect_text("the reason");
    assert_int_equal(receive(), TUTTI_GOT_END);
    assert_false(tutti_frame_send(ends[1], tutti_frame_header_of(identity, 7, 8, 0), "", -1));
    assert_int_equal(errno, EPIPE);
}

TEST(a_frame_needs_the_name_the_whole_token_and_the_version)
{
    struct tutti_frame_header header = tutti_frame_header_of(identity, 7, 8, 0);
    struct tutti_error error;
    assert_true(tutti_frame_is_for(&header, identity));
    assert_false(tutti_frame_is_for(&header, (struct tutti_identity){0, {2, 3}}));
    assert_false(tutti_frame_is_for(&header, (struct tutti_identity){1, {0, 3}}));
    assert_false(tutti_frame_is_for(&header, (struct tutti_identity){1, {2, 0}}));
    assert_int_equal(tutti_frame_check_version(&header, &error), TUTTI_OK);
    header.wire_version = 77;
    assert_int_equal(tutti_frame_check_version(&header, &error), TUTTI_ERROR_USAGE);
    assert_non_null(strstr(error.text, "a rank speaks wire version 77 and another"));
}

TEST(a_failure_keeps_its_text_and_only_a_status_that_all_ranks_share)
{
    const tutti_status statuses[][2] = {{TUTTI_ERROR_USAGE, TUTTI_ERROR_USAGE},
                                        {TUTTI_ERROR_TIMEOUT, TUTTI_ERROR_TIMEOUT},
                                        {TUTTI_ERROR_CUDA, TUTTI_ERROR_REMOTE},
                                        {TUTTI_OK, TUTTI_ERROR_REMOTE}};
    struct tutti_error error;
    open_pair();
    for (size_t index = 0; index < TUTTI_COUNT(statuses); index++) {
        tutti_frame_post_failure(ends[0], identity,
                                 &(struct tutti_error){statuses[index][0], "why"});
        assert_int_equal(receive(), TUTTI_GOT_FRAME);
        assert_int_equal(tutti_frame_failure(&reader, &error), statuses[index][1]);
        assert_string_equal(error.text, "why");
    }
}

TEST_MAIN(cmocka_unit_test(the_header_has_its_fixed_layout),
          cmocka_unit_test(a_frame_may_arrive_a_byte_at_a_time),
          cmocka_unit_test(a_payload_over_the_limit_ends_the_stream),
          cmocka_unit_test(a_descriptor_stays_with_its_frame_until_the_next_read),
          cmocka_unit_test(a_descriptor_that_does_not_fit_is_reported),
          cmocka_unit_test(a_peer_that_closes_with_frames_unread_is_read_to_its_end),
          cmocka_unit_test(a_frame_needs_the_name_the_whole_token_and_the_version),
          cmocka_unit_test(a_failure_keeps_its_text_and_only_a_status_that_all_ranks_share))
