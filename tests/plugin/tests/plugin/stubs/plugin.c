/* A plug-in in C that replies to every request with REPLY. It pins the layout of ABI version 1. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef VERSION
#define VERSION 1
#endif
#ifndef NAME
#define NAME "stub"
#endif
#ifndef REPLY
#define REPLY "{\"Ok\": {\"name\": \"" NAME "\", \"version\": \"9\", \"settings_schema\": {}, \"new_field\": 1}}"
#endif

typedef struct { const char *start; size_t length; } Bytes;
typedef struct { void (*notify)(uint64_t, Bytes); void (*complete)(uint64_t, Bytes); } Host;

static Bytes bytes(const char *text) { return (Bytes){text, strlen(text)}; }

#ifdef NEEDS_HELPER
void helper(void);
#endif

static void submit(const void *server, Host host, uint64_t call, Bytes request) {
#ifdef NEEDS_HELPER
    helper();
#endif
    host.notify(call, bytes("{\"new_notice\": 1}"));
    host.complete(call, bytes(REPLY));
}

const struct {
    uint32_t version;
    const void *server;
    void (*submit)(const void *, Host, uint64_t, Bytes);
} kprov_backend_stub_entry = {VERSION, NULL, submit};
