/* The table in EMUGPU_VIRTUAL_GPU: entries `key=bytes`, both in hexadecimal, between commas. */
#include <ctype.h>

#include "driver.h"

enum { MOST_ENTRIES = 256 };

static struct {
    cl_uint key;
    bytes value;
} entries[MOST_ENTRIES];
static size_t entry_count;
static char *values;

static int digit(char c) { return isdigit((unsigned char)c) ? c - '0' : c - 'a' + 10; }

static bool parse(const char *text, char *out) {
    for (entry_count = 0; *text && entry_count < MOST_ENTRIES; text += *text == ',') {
        char *end;
        entries[entry_count].key = strtoul(text, &end, 16);
        if (*end != '=') return false;
        text = end + 1;
        size_t size = strspn(text, "0123456789abcdef") / 2;
        entries[entry_count++].value = (bytes){out, size};
        for (; size; size--, text += 2) *out++ = digit(text[0]) << 4 | digit(text[1]);
        *out++ = 0;
    }
    return !*text && setting(BUILDER_COMMAND) && setting(BUILDER_ENVIRONMENT);
}

bool read_settings(void) {
    if (values) return true;
    const char *text = getenv("EMUGPU_VIRTUAL_GPU");
    if (text && (values = malloc(strlen(text) + 1)) && parse(text, values)) return true;
    say("the virtual GPU has no device; start the program with `emugpu exec`");
    free(values);
    values = NULL;
    entry_count = 0;
    return false;
}

const bytes *setting(cl_uint key) {
    for (size_t i = 0; i < entry_count; i++)
        if (entries[i].key == key) return &entries[i].value;
    return NULL;
}

uint64_t setting_number(cl_uint key) {
    const bytes *found = setting(key);
    uint64_t number = 0;
    if (found && found->size <= sizeof number) memcpy(&number, found->data, found->size);
    return number;
}
