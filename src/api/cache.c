// Callers' own entries in the disk cache.
#include "api/errors.h"

#include "base/text.h"
#include "runtime/cache.h"

#include <string.h>

typedef struct {
    const char *key, *text;
    char *loaded;
} CacheCall;

// No ptxas's path begins like this, so these keys never meet those of machine code.
static Digest digest_of_key(Context *context, const char *key) {
    const char *marked = format_string(context, "\ntext %s", key);
    return digest_of(marked, strlen(marked));
}

static void load(Context *context, void *data) {
    CacheCall *call = data;
    Digest key = digest_of_key(context, call->key);
    size_t bytes;
    const char *text = cache_get(context, &key, &bytes);
    if (text) call->loaded = api_give(context, text, bytes);
}

char *tilecc_cache_load(const char *key) {
    CacheCall call = {.key = key};
    api_call(load, &call, NULL);
    return call.loaded;
}

static void store(Context *context, void *data) {
    const CacheCall *call = data;
    Digest key = digest_of_key(context, call->key);
    cache_put(context, &key, call->text, strlen(call->text));
}

void tilecc_cache_store(const char *key, const char *text) {
    api_call(store, &(CacheCall){.key = key, .text = text}, NULL);
}
