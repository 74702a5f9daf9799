/* Reads the program's code from /proc/self/maps, which takes none of the program's locks. */
#include "preload/internal.h"

struct reader {
    long fd, at, size;
    char bytes[512]; /* on a thread's stack, which can be small */
};

/* -1 at the end. */
static int next_byte(struct reader *reader)
{
    if (reader->at == reader->size) {
        reader->at = 0;
        reader->size =
            system_call(CALL_READ, reader->fd, (long)reader->bytes, sizeof reader->bytes);
    }
    return reader->at < reader->size ? (uint8_t)reader->bytes[reader->at++] : -1;
}

/* Reads hexadecimal digits, and the byte that ends them. */
static uint64_t next_number(struct reader *reader)
{
    for (uint64_t number = 0;;) {
        int byte = next_byte(reader);
        if (byte >= '0' && byte <= '9')
            number = number << 4 | (unsigned)(byte - '0');
        else if (byte >= 'a' && byte <= 'f')
            number = number << 4 | (unsigned)(byte - 'a' + 10);
        else
            return number;
    }
}

/* A line is like "7f00-7f80 r-xp 00001000 fe:01 1234   /lib/libm.so.6". `*file` differs between
 * files, and is 0 for none. False at the end. */
static bool next_line(struct reader *reader, struct code_mapping *line, char access[5],
                      uint32_t *file)
{
    line->start = (uintptr_t)next_number(reader);
    line->end = (uintptr_t)next_number(reader);
    for (int i = 0; i < 5; i++)
        access[i] = (char)next_byte(reader);
    line->offset = (uintptr_t)next_number(reader);
    *file = 0;
    for (int i = 0; i < 3; i++) /* the device's two numbers and the inode */
        *file = *file * 0x9e3779b1U + (uint32_t)next_number(reader);
    size_t length = 0;
    int byte;
    *line->path = '\0';
    while ((byte = next_byte(reader)) >= 0 && byte != '\n')
        if ((length || byte != ' ') && length++ < CODE_PATH_MOST)
            line->path[length - 1] = (char)byte;
    line->path_length = length && length <= CODE_PATH_MOST && *line->path == '/' ? length : 0;
    return byte >= 0;
}

bool maps_each(bool (*take)(void *context, const struct code_mapping *mapping, const char access[4],
                            uint32_t file),
               void *context)
{
    struct reader reader = {.fd = system_open_to_read("/proc/self/maps")};
    struct code_mapping mapping;
    char access[5];
    uint32_t file;
    if (reader.fd < 0)
        return false;
    while (next_line(&reader, &mapping, access, &file) && take(context, &mapping, access, file))
        ;
    system_call(CALL_CLOSE, reader.fd, 0, 0);
    return true;
}

bool maps_find_code(uintptr_t address, struct code_mapping *code)
{
    struct reader reader;
    char access[5];
    uintptr_t header = 0;
    uint32_t file;
    uint32_t header_file = 0;
    bool is_found = false;
    reader.at = reader.size = 0;
    if ((reader.fd = system_open_to_read("/proc/self/maps")) < 0)
        return false;
    while (!is_found && next_line(&reader, code, access, &file) && code->start <= address) {
        if (file && !code->offset && *access == 'r') {
            header = code->start;
            header_file = file;
        }
        code->header = file == header_file ? header : 0;
        is_found = address < code->end && file && access[2] == 'x';
    }
    system_call(CALL_CLOSE, reader.fd, 0, 0);
    return is_found;
}
