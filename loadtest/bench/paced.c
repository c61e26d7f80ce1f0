/* An open-loop HTTP load generator for Linux, aimed at loopback only.
 *
 *     paced PORT REQUESTS CONNECTIONS wait|drop|retry RATE SECONDS [RATE SECONDS ...] > records
 *
 * REQUESTS is the file that replay.lua reads. Requests fall due at even steps whatever the server does, and each is
 * timed from when it was due. At a RATE of 0 a request is due whenever a connection is free. When one falls due while
 * every connection is busy:
 *     wait    it waits for a connection, with its clock running
 *     drop    it is recorded as unsent, like an auction that a caller with a full pool gives up
 *     retry   as drop; and a 503 is sent again at once on its connection, timed as a new request
 * SIGTERM ends the schedule early. Records are kept in memory until the end, so that output cannot delay a request.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { UNSENT = 0, UNANSWERED = 1 }; /* in place of an HTTP status */
enum { MAX_REQUESTS = 1 << 20, MAX_RECORDS = 1 << 26, MAX_CONNECTIONS = 4096 };
static const int64_t SECOND = 1000000000;

typedef struct { char *bytes; size_t length; } Request;
typedef struct { int64_t due, sent, ended, status; } Record; /* nanoseconds of CLOCK_MONOTONIC */
typedef struct {
    int socket, status;
    Request *request; /* NULL while the connection is free */
    int64_t due, sent;
    size_t written, received, reply_length; /* reply_length is 0 until the head has come */
    char head[1024];
} Connection;

static Request requests[MAX_REQUESTS];
static Connection connections[MAX_CONNECTIONS], *idle[MAX_CONNECTIONS];
static Record *records;
static size_t request_count, record_count, turn;
static int port, poller, connection_count, idle_first, idle_count, waits, retries;
static volatile sig_atomic_t stopping;

static void stop(int signal) { stopping = signal; }

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void read_requests(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) err(1, "%s", path);
    for (size_t length; request_count < MAX_REQUESTS && fscanf(file, "%8zu", &length) == 1;) {
        char *bytes = malloc(length);
        if (!bytes || fread(bytes, 1, length, file) != length) errx(1, "%s ends inside a request", path);
        requests[request_count++] = (Request){bytes, length};
    }
    if (!request_count) errx(1, "%s holds no request", path);
    fclose(file);
}

static void record(int64_t due, int64_t sent, int status) {
    if (record_count == MAX_RECORDS) errx(1, "more than %d requests in one run", MAX_RECORDS);
    records[record_count++] = (Record){due, sent, now(), status};
}

static void watch(Connection *c, int operation, int events) {
    if (epoll_ctl(poller, operation, c->socket, &(struct epoll_event){events, {.ptr = c}})) err(1, "epoll_ctl");
}

static void dial(Connection *c) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    c->socket = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(c->socket, (struct sockaddr *)&server, sizeof server)) err(1, "connecting to port %d", port);
    setsockopt(c->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    fcntl(c->socket, F_SETFL, O_NONBLOCK);
    watch(c, EPOLL_CTL_ADD, EPOLLIN);
}

/* Free connections are used in turn, so that all of them carry load. */
static void release(Connection *c) {
    c->request = NULL;
    idle[(idle_first + idle_count++) % connection_count] = c;
}

static Connection *acquire(void) {
    Connection *c = idle[idle_first];
    idle_first = (idle_first + 1) % connection_count;
    idle_count--;
    return c;
}

/* Returns whether the whole request has gone. A broken socket shows up when it is read. */
static int write_more(Connection *c) {
    ssize_t count = send(c->socket, c->request->bytes + c->written, c->request->length - c->written, MSG_NOSIGNAL);
    if (count > 0) c->written += count;
    return c->written == c->request->length;
}

static void begin(Connection *c, Request *request, int64_t due) {
    c->request = request;
    c->due = due;
    c->sent = now();
    c->written = c->received = c->reply_length = 0;
    if (!write_more(c)) watch(c, EPOLL_CTL_MOD, EPOLLIN | EPOLLOUT);
}

static void parse_head(Connection *c, const char *bytes, size_t count) {
    size_t room = sizeof c->head - 1 - c->received, kept = count < room ? count : room;
    memcpy(c->head + c->received, bytes, kept);
    c->head[c->received + kept] = 0;
    char *end = strstr(c->head, "\r\n\r\n");
    if (!end && count < room) return;
    char *length = strcasestr(c->head, "\r\ncontent-length:");
    if (!end || !length) errx(1, "a reply states no length in its first %zu bytes", sizeof c->head);
    c->status = atoi(c->head + strlen("HTTP/1.1 "));
    c->reply_length = end + 4 - c->head + atol(strchr(length, ':') + 1);
}

static void read_more(Connection *c) {
    static char bytes[1 << 16];
    ssize_t count = recv(c->socket, bytes, sizeof bytes, 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0 || !c->request) {
        close(c->socket);
        dial(c);
        if (c->request) record(c->due, c->sent, UNANSWERED), release(c);
        return;
    }
    if (!c->reply_length) parse_head(c, bytes, count);
    c->received += count;
    if (!c->reply_length || c->received < c->reply_length) return;
    record(c->due, c->sent, c->status);
    if (retries && c->status == 503 && !stopping) begin(c, c->request, now());
    else release(c);
}

/* Serve the sockets that are ready; if there are none, sleep until one is, or until `deadline`. */
static void serve_sockets(int64_t deadline) {
    struct epoll_event events[64];
    int count = epoll_wait(poller, events, 64, 0);
    for (int i = 0; i < count; i++) {
        Connection *c = events[i].data.ptr;
        if (events[i].events & EPOLLOUT && (!c->request || write_more(c))) watch(c, EPOLL_CTL_MOD, EPOLLIN);
        if (events[i].events & ~EPOLLOUT) read_more(c);
    }
    int64_t left = deadline - now();
    if (count == 0 && left > 0)
        ppoll(&(struct pollfd){poller, POLLIN, 0}, 1, &(struct timespec){left / SECOND, left % SECOND}, NULL);
}

static void offer(double rate, int64_t start, int64_t end) {
    for (int64_t step = 0; !stopping;) {
        int64_t time = now(), due = rate ? start + (int64_t)(step * (SECOND / rate)) : time;
        if (due >= end) return;
        if (due > time) {
            serve_sockets(due);
        } else if (idle_count) {
            begin(acquire(), &requests[turn++ % request_count], due);
            /* While catching up, replies must still be read, or their connections would seem busy. */
            if (++step % 16 == 0) serve_sockets(0);
        } else if (!rate || (waits && time < end + SECOND)) {
            serve_sockets(end + SECOND);
        } else {
            serve_sockets(0);
            if (!idle_count) record(due, due, UNSENT), step++;
        }
    }
}

int main(int count, char **arguments) {
    if (count < 7 || count % 2 == 0) errx(2, "expected PORT REQUESTS CONNECTIONS wait|drop|retry RATE SECONDS ...");
    port = atoi(arguments[1]);
    read_requests(arguments[2]);
    connection_count = atoi(arguments[3]);
    if (connection_count < 1 || connection_count > MAX_CONNECTIONS) errx(2, "1 to %d connections", MAX_CONNECTIONS);
    waits = !strcmp(arguments[4], "wait");
    retries = !strcmp(arguments[4], "retry");
    if (!(records = malloc(MAX_RECORDS * sizeof *records))) err(1, "malloc");
    signal(SIGTERM, stop);
    prctl(PR_SET_TIMERSLACK, 1); /* by default every sleep may run 50 µs over */
    poller = epoll_create1(0);
    for (int i = 0; i < connection_count; i++) dial(&connections[i]), release(&connections[i]);
    usleep(100000); /* for the server to accept them all */

    int64_t start = now();
    for (int i = 5; i < count; i += 2) {
        int64_t end = start + (int64_t)(atof(arguments[i + 1]) * SECOND);
        offer(atof(arguments[i]), start, end);
        start = end;
    }
    stopping = 1;
    for (int64_t end = now() + 5 * SECOND; idle_count < connection_count && now() < end;) serve_sockets(end);
    for (Connection *c = connections; c < connections + connection_count; c++)
        if (c->request) record(c->due, c->sent, UNANSWERED);
    return fwrite(records, sizeof *records, record_count, stdout) != record_count;
}
