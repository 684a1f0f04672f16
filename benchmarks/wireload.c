/* A closed-loop load generator for any MQTT 3.1.1, AMQP 0-9-1 or STOMP 1.2 broker on loopback.
 *
 *   cc -O2 -o wireload wireload.c
 *   wireload mqtt|amqp|stomp PORT [pubs=1] [subs=1] [qos=0] [size=64] [window=1000] [burst=100] [seconds=3]
 *                                 [topics=0] [devices=0] [first=0] [later=0] [rate=0] [wait=0] [lines=1] [values=FILE]
 *
 * At most `window` messages are between publisher and subscriber, so a correct broker drops none.
 * `burst` is the number of messages in one write; burst=1 with many publishers is a fleet of devices.
 * MQTT: every subscriber gets every message; qos=1 uses persistent sessions.
 *   topics=N spreads the messages over N topics; by default each publisher has one.
 *   devices=N sends JSON signal updates from N devices of 5 signals, one a second of event time each.
 *   first=N is the number of the first of them, and later=N moves their clocks on by N seconds.
 *   lines=N spreads them over the instances line1 to lineN.
 *   values=FILE has a line of recorded values for each signal, which each device reads from a place of its own.
 * AMQP, STOMP: subscribers share one durable queue; qos=1 means persistent, confirmed and acknowledged.
 * With subs=0 a message counts once it is confirmed, and MQTT's latency is that of the PUBACK.
 * rate=N sends at most N messages a second.
 * wait=1 prints a line once all are connected, and waits for a line of input then and again before it ends.
 * Prints one JSON line: deliveries a second, latency in microseconds, and the messages that were sent,
 * never delivered, and delivered twice. Each message has a number, so that no duplicate can hide a loss.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MAX_UNCONFIRMED_MQTT = 16, CONNECTING_MAX = 64, MAX_SAMPLES = 1 << 22, SIGNALS = 5 };

typedef unsigned char u8;
typedef struct { u8 *p; size_t n, cap; } Buf;
typedef struct { int fd, waiting; Buf in, out; long sent, confirmed; uint64_t tag; double sent_at[MAX_UNCONFIRMED_MQTT]; } Conn;
typedef struct { double at; uint64_t number; } Stamp;

static enum { MQTT, AMQP, STOMP } wire;
static int topics, devices, first, later, rate, waits, lines = 1;
static int port, pubs = 1, subs = 1, qos, size = 64, window = 1000, burst = 100, seconds = 3, poller;
static long sent, delivered, doubled, samples, copies;
static Conn *conns;
static Buf seen; /* a bit for each copy of each message */
static float *latency;
static char run[32], values_path[256];
static Buf recorded[SIGNALS]; /* of pointers to text */

static void die(const char *why) { fprintf(stderr, "wireload: %s\n", why); exit(1); }
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }

static u8 *room(Buf *b, size_t n) {
    if (b->n + n > b->cap) b->p = realloc(b->p, b->cap = (b->n + n) * 2);
    return b->p + b->n;
}
static void put(Buf *b, const void *p, size_t n) { memcpy(room(b, n), p, n); b->n += n; }
static void num(Buf *b, uint64_t v, int bytes) { while (bytes--) { u8 c = v >> 8 * bytes; put(b, &c, 1); } }
static void str(Buf *b, const char *s, int prefix) { num(b, strlen(s), prefix); put(b, s, strlen(s)); }
static uint64_t get(const u8 *p, int bytes) { uint64_t v = 0; while (bytes--) v = v << 8 | *p++; return v; }
static void payload(Buf *b) {
    put(b, &(Stamp){now(), sent}, sizeof(Stamp));
    memset(room(b, size - sizeof(Stamp)), 'x', size - sizeof(Stamp));
    b->n += size - sizeof(Stamp);
}
static void confirmed(Conn *c, long count) {
    c->confirmed += count;
    if (!subs) delivered += count;
}
/* A signal update ends with its number. Any other message starts with a stamp. */
static void arrived(Conn *c, const u8 *body, const u8 *end, double at) {
    Stamp stamp;
    if (devices) stamp.number = atol((char *)end - 11);
    else memcpy(&stamp, body, sizeof stamp);
    if (stamp.number >= (uint64_t)sent) die("a message arrived that was never sent");
    size_t bit = stamp.number * copies + (copies > 1 ? c - conns : 0);
    while (seen.n <= bit / 8) memset(room(&seen, 1 << 16), 0, 1 << 16), seen.n += 1 << 16;
    if (seen.p[bit / 8] >> bit % 8 & 1) {
        doubled++;
        return;
    }
    seen.p[bit / 8] |= 1 << bit % 8;
    if (!devices && samples < MAX_SAMPLES) latency[samples++] = (at - stamp.at) * 1e6;
    delivered++;
}

static void flush(Conn *c) {
    ssize_t n = c->out.n ? send(c->fd, c->out.p, c->out.n, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
    if (n < 0 && errno != EAGAIN) die("the broker closed a connection");
    if (n > 0) memmove(c->out.p, c->out.p + n, c->out.n -= n);
    if (c->waiting == (c->out.n > 0)) return;
    c->waiting = c->out.n > 0;
    epoll_ctl(poller, EPOLL_CTL_MOD, c->fd, &(struct epoll_event){EPOLLIN | (c->waiting ? EPOLLOUT : 0), {.ptr = c}});
}
static void exactly(Conn *c, u8 *p, size_t n) {
    if (n && recv(c->fd, p, n, MSG_WAITALL) != (ssize_t)n) die("no answer during set-up");
}

/* Each packet is built in `scratch`, then framed onto the connection. */
static Buf scratch;

static void mqtt_send(Conn *c, int first) {
    size_t n = scratch.n;
    num(&c->out, first, 1);
    do num(&c->out, (n & 127) | (n > 127 ? 128 : 0), 1); while (n >>= 7);
    put(&c->out, scratch.p, scratch.n);
    scratch.n = 0;
}
static void mqtt_accepted(Conn *c) {
    u8 reply[4];
    exactly(c, reply, 4);
    if (reply[3]) die("CONNECT was refused");
}
static void mqtt_open(Conn *c, int index, int subscriber) {
    char name[64];
    u8 reply[5];
    sprintf(name, "%s-%d", run, index);
    str(&scratch, "MQTT", 2), num(&scratch, 4, 1), num(&scratch, subscriber && qos ? 0 : 2, 1), num(&scratch, 0, 2);
    str(&scratch, name, 2), mqtt_send(c, 0x10), flush(c);
    if (!subscriber) return; /* publishers connect side by side, and `main` reads their answers */
    mqtt_accepted(c);
    sprintf(name, devices ? "ecv1/+/+/+/data/#" : "%s/+/data", run);
    num(&scratch, 1, 2), str(&scratch, name, 2), num(&scratch, qos, 1), mqtt_send(c, 0x82), flush(c), exactly(c, reply, 5);
    if (reply[4] != qos) die("SUBSCRIBE was refused");
}
static void read_values(void) {
    FILE *file = fopen(values_path, "r");
    for (int signal = 0; signal < SIGNALS; signal++) {
        char *line = NULL;
        if (!file || getline(&line, &(size_t){0}, file) < 2) die("values needs a file with a line for each signal");
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) put(recorded + signal, &word, sizeof word);
    }
}
/* Each publisher speaks for its own share of the devices, whose clocks are staggered over a minute. */
static void signal_update(Conn *c, int index, char *topic, char *body) {
    int share = devices / pubs, signal = c->sent % SIGNALS, device = first + index * share + c->sent / SIGNALS % share;
    time_t second = 1700000000 + later + c->sent / SIGNALS / share + device % 60;
    char stamp[32], random_value[16], *value = random_value;
    int line = 1 + device % lines;
    Buf *column = recorded + signal;
    if (column->n) value = ((char **)column->p)[(second + 997L * device) % (column->n / sizeof value)];
    else sprintf(value, "%d.%02d", 20 + rand() % 60, rand() % 100);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&second, &parts));
    sprintf(topic, "ecv1/pump-%d/opcua/line%d/data/s%d", device, line, signal);
    sprintf(body,
            "{\"header\":{\"name\":\"SouthboundSignalUpdate\",\"version\":\"1.0\"},\"identity\":{\"hier\":"
            "[{\"level\":\"device\",\"value\":\"pump-%d\"}],\"component\":\"opcua\",\"instance\":\"line%d\"},"
            "\"body\":{\"signal\":{\"id\":\"s%d\"},\"samples\":[{\"value\":%s,\"quality\":\"GOOD\","
            "\"sourceTs\":\"%s\"}]}}",
            device, line, signal, value, stamp);
    if (subs) sprintf(body + strlen(body) - 1, ",\"n\":%10ld}", sent);
}
static void mqtt_publish(Conn *c, int index) {
    char topic[64], body[512];
    if (devices) signal_update(c, index, topic, body);
    else sprintf(topic, "%s/%ld/data", run, topics ? sent % topics : index);
    str(&scratch, topic, 2);
    if (qos) num(&scratch, c->sent % 65535 + 1, 2);
    devices ? put(&scratch, body, strlen(body)) : payload(&scratch);
    if (!subs) c->sent_at[c->sent % MAX_UNCONFIRMED_MQTT] = now();
    mqtt_send(c, 0x30 | qos << 1);
}
static size_t mqtt_take(Conn *c, const u8 *p, size_t n, double at) {
    size_t length = 0, head = 1;
    do { if (head >= n) return 0; length |= (size_t)(p[head] & 127) << 7 * (head - 1); } while (p[head++] & 128);
    if (n < head + length) return 0;
    if (p[0] >> 4 == 4 && !subs && samples < MAX_SAMPLES)
        latency[samples++] = (at - c->sent_at[c->confirmed % MAX_UNCONFIRMED_MQTT]) * 1e6;
    if (p[0] >> 4 == 4) confirmed(c, 1);
    if (p[0] >> 4 == 3) {
        const u8 *rest = p + head + 2 + get(p + head, 2);
        if (p[0] & 6) put(&scratch, rest, 2), mqtt_send(c, 0x40), rest += 2;
        arrived(c, rest, p + head + length, at);
    }
    return head + length;
}

static void amqp_send(Conn *c, int type, int channel) {
    num(&c->out, type, 1), num(&c->out, channel, 2), num(&c->out, scratch.n, 4);
    put(&c->out, scratch.p, scratch.n), num(&c->out, 0xCE, 1);
    scratch.n = 0;
}
static void method(int class, int id) { num(&scratch, class, 2), num(&scratch, id, 2); }
static void amqp_reply(Conn *c) {
    static u8 frame[1 << 16];
    flush(c), exactly(c, frame, 7);
    size_t n = get(frame + 3, 4) + 1;
    if (n > sizeof frame) die("that is no AMQP server");
    exactly(c, frame, n);
    if (get(frame, 4) == (10 << 16 | 50) || get(frame, 4) == (20 << 16 | 40)) die("the broker refused the set-up");
}
static void amqp_call(Conn *c, int channel) { amqp_send(c, 1, channel), amqp_reply(c); }
static void amqp_open(Conn *c, int index, int subscriber) {
    put(&c->out, "AMQP\0\0\x09\x01", 8), amqp_reply(c);
    method(10, 11), num(&scratch, 0, 4), str(&scratch, "PLAIN", 1);
    num(&scratch, 12, 4), put(&scratch, "\0guest\0guest", 12), str(&scratch, "en_US", 1), amqp_call(c, 0);
    method(10, 31), num(&scratch, 16, 2), num(&scratch, 131072, 4), num(&scratch, 0, 2), amqp_send(c, 1, 0);
    method(10, 40), str(&scratch, "/", 1), num(&scratch, 0, 2), amqp_call(c, 0);
    method(20, 10), num(&scratch, 0, 1), amqp_call(c, 1);
    method(50, 10), num(&scratch, 0, 2), str(&scratch, run, 1), num(&scratch, 2, 1), num(&scratch, 0, 4), amqp_call(c, 1);
    if (!subscriber) {
        if (qos) method(85, 10), num(&scratch, 0, 1), amqp_call(c, 1);
        return;
    }
    method(60, 10), num(&scratch, 0, 4), num(&scratch, 1000, 2), num(&scratch, 0, 1), amqp_call(c, 1);
    method(60, 20), num(&scratch, 0, 2), str(&scratch, run, 1), str(&scratch, "", 1);
    num(&scratch, qos ? 0 : 2, 1), num(&scratch, 0, 4), amqp_call(c, 1);
}
static void amqp_publish(Conn *c, int index) {
    method(60, 40), num(&scratch, 0, 2), str(&scratch, "", 1), str(&scratch, run, 1), num(&scratch, 0, 1), amqp_send(c, 1, 1);
    method(60, 0), num(&scratch, size, 8), num(&scratch, 0x1000, 2), num(&scratch, 1 + qos, 1), amqp_send(c, 2, 1);
    payload(&scratch), amqp_send(c, 3, 1);
}
static size_t amqp_take(Conn *c, const u8 *p, size_t n, double at) {
    if (n < 8 || n < 8 + get(p + 3, 4)) return 0;
    const u8 *body = p + 7;
    if (p[0] == 1 && get(body, 4) == (60 << 16 | 60)) c->tag = get(body + 5 + body[4], 8);
    if (p[0] == 1 && get(body, 4) == (60 << 16 | 80))
        confirmed(c, body[12] & 1 ? (long)get(body + 4, 8) - c->confirmed : 1);
    if (p[0] == 3) {
        arrived(c, body, NULL, at);
        if (qos) method(60, 80), num(&scratch, c->tag, 8), num(&scratch, 0, 1), amqp_send(c, 1, 1);
    }
    return 8 + get(p + 3, 4);
}

static void text(Conn *c, const char *s) { put(&c->out, s, strlen(s)); }
static void stomp_call(Conn *c) {
    u8 first = '\n', next;
    num(&c->out, 0, 1), flush(c);
    while (first == '\n') exactly(c, &first, 1);
    do exactly(c, &next, 1); while (next);
    if (first == 'E') die("the broker refused the set-up");
}
static void stomp_open(Conn *c, int index, int subscriber) {
    text(c, "CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n"), stomp_call(c);
    if (!subscriber) return;
    text(c, "SUBSCRIBE\nid:0\nreceipt:0\ndestination:/queue/"), text(c, run);
    text(c, qos ? "\nack:client-individual\nprefetch-count:1000\n\n" : "\n\n"), stomp_call(c);
}
static void stomp_publish(Conn *c, int index) {
    char head[160];
    int n = sprintf(head, "SEND\ndestination:/queue/%s\ncontent-length:%d\n", run, size);
    sprintf(head + n, qos ? "persistent:true\nreceipt:%ld\n\n" : "\n", c->sent);
    text(c, head), payload(&c->out), num(&c->out, 0, 1);
}
static size_t stomp_take(Conn *c, const u8 *p, size_t n, double at) {
    if (n && p[0] == '\n') return 1;
    const u8 *blank = memmem(p, n, "\n\n", 2);
    if (!blank) return 0;
    if (p[0] == 'E') die("the broker sent an ERROR frame");
    size_t head = blank + 2 - p, length = head + (p[0] == 'M' ? size : 0) + 1;
    if (n < length) return 0;
    if (p[0] == 'R') confirmed(c, 1);
    if (p[0] == 'M') arrived(c, p + head, NULL, at);
    if (p[0] == 'M' && qos) {
        const u8 *id = (u8 *)memmem(p, head, "\nack:", 5) + 5;
        text(c, "ACK\nid:"), put(&c->out, id, (u8 *)memchr(id, '\n', head) - id), put(&c->out, "\n\n", 3);
    }
    return length;
}

static const struct {
    void (*open)(Conn *, int, int);
    void (*publish)(Conn *, int);
    size_t (*take)(Conn *, const u8 *, size_t, double);
} wires[] = {
    {mqtt_open, mqtt_publish, mqtt_take}, {amqp_open, amqp_publish, amqp_take}, {stomp_open, stomp_publish, stomp_take},
};

static void receive(Conn *c, int subscriber) {
    size_t chunk = subscriber ? 1 << 16 : 1 << 13, used = 0, step;
    ssize_t n = recv(c->fd, room(&c->in, chunk), chunk, MSG_DONTWAIT);
    if (n == 0 || (n < 0 && errno != EAGAIN)) die("the broker closed a connection");
    if (n > 0) c->in.n += n;
    double at = now();
    while ((step = wires[wire].take(c, c->in.p + used, c->in.n - used, at))) used += step;
    memmove(c->in.p, c->in.p + used, c->in.n -= used);
    flush(c);
}
static int ascending(const void *a, const void *b) { return (*(float *)a > *(float *)b) - (*(float *)a < *(float *)b); }

int main(int argc, char **argv) {
    if (argc < 3) die("usage: wireload mqtt|amqp|stomp PORT [name=value...]");
    wire = !strcmp(argv[1], "amqp") ? AMQP : !strcmp(argv[1], "stomp") ? STOMP : MQTT, port = atoi(argv[2]);
    for (char **a = argv + 3; *a; a++)
        if (!(sscanf(*a, "pubs=%d", &pubs) || sscanf(*a, "subs=%d", &subs) || sscanf(*a, "qos=%d", &qos) ||
              sscanf(*a, "size=%d", &size) || sscanf(*a, "window=%d", &window) || sscanf(*a, "burst=%d", &burst) ||
              sscanf(*a, "seconds=%d", &seconds) || sscanf(*a, "topics=%d", &topics) ||
              sscanf(*a, "devices=%d", &devices) || sscanf(*a, "first=%d", &first) ||
              sscanf(*a, "later=%d", &later) || sscanf(*a, "rate=%d", &rate) || sscanf(*a, "wait=%d", &waits) ||
              sscanf(*a, "lines=%d", &lines) || sscanf(*a, "values=%255s", values_path)))
            die("unknown option");
    if (size < 16 || size > 100000 || qos < 0 || qos > 1) die("size is 16 to 100000, qos is 0 or 1");
    if (devices % pubs || (!subs && !qos)) die("pubs must divide devices, and subs=0 needs qos=1");
    if (lines < 1) die("lines is at least 1");
    if (*values_path) read_values();
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files), files.rlim_cur = files.rlim_max, setrlimit(RLIMIT_NOFILE, &files);
    sprintf(run, "load%d", getpid());
    latency = calloc(MAX_SAMPLES, sizeof *latency), poller = epoll_create1(0);

    conns = calloc(subs + pubs, sizeof *conns), copies = wire == MQTT && subs ? subs : 1;
    Conn *publishers = conns + subs;
    for (int i = 0; i < subs + pubs; i++) {
        Conn *c = conns + i;
        struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
        c->fd = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(c->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){10, 0}, sizeof(struct timeval));
        if (connect(c->fd, (void *)&address, sizeof address)) die("cannot connect");
        epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}});
        wires[wire].open(c, i, i < subs);
        if (wire == MQTT && i >= subs + CONNECTING_MAX) mqtt_accepted(c - CONNECTING_MAX);
    }
    for (int i = pubs > CONNECTING_MAX ? pubs - CONNECTING_MAX : 0; wire == MQTT && i < pubs; i++) mqtt_accepted(publishers + i);
    if (waits) puts("connected"), fflush(stdout), getchar();

    long counted = 0;
    long unconfirmed = wire == MQTT ? MAX_UNCONFIRMED_MQTT : window;
    double start = now(), t;
    for (int next = 0; (t = now() - start) < seconds || (delivered < sent * copies && t < seconds + 5);) {
        long limit = delivered / copies + window;
        if (rate && t * rate < limit) limit = t * rate;
        for (int tried = 0; t < seconds && tried < pubs && sent < limit; tried++) {
            Conn *c = publishers + next;
            for (int k = 0; k < burst && sent < limit; k++, c->sent++, sent++) {
                if (qos && c->sent - c->confirmed >= unconfirmed) break;
                wires[wire].publish(c, next);
            }
            flush(c), next = (next + 1) % pubs;
        }
        struct epoll_event ready[256];
        int n = epoll_wait(poller, ready, 256, !qos && t < seconds && sent < limit ? 0 : rate ? 1 : 10);
        for (int i = 0; i < n; i++) receive(ready[i].data.ptr, (Conn *)ready[i].data.ptr < publishers);
        if (t < seconds) counted = delivered;
    }
    if (!delivered) die("nothing was delivered");
    qsort(latency, samples, sizeof *latency, ascending);
    printf("{\"per_second\": %ld, \"p50_us\": %.0f, \"p99_us\": %.0f, \"sent\": %ld, \"lost\": %ld, "
           "\"doubled\": %ld}\n",
           counted / seconds, latency[samples / 2], latency[samples * 99 / 100], sent, sent * copies - delivered,
           doubled);
    if (waits) fflush(stdout), getchar();
}
